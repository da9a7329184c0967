#include "core/base/error.h"

#include <filesystem>
#include <new>
#include <system_error>

namespace ballast {

Error CurrentError() {
  try {
    throw;
  } catch (const Error& error) {
    return error;
  } catch (const std::bad_alloc&) {
    return {ErrorCode::kResourceExhausted, "the system refused memory; lower --memory to what it can give"};
  } catch (const std::filesystem::filesystem_error& error) {
    return {ErrorCode::kFailedPrecondition, error.what()};
  } catch (const std::exception& error) {
    return {ErrorCode::kInternal, error.what()};
  }
}

std::string SystemMessage(int error_number) { return std::generic_category().message(error_number); }

}  // namespace ballast
