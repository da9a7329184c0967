#pragma once

#include <nlohmann/json.hpp>

#include <utility>

#include "core/base/format.h"
#include "core/formats/json_cursor.h"

namespace ballast {

template <typename Self, typename Json>
Self JsonCursor<Self, Json>::Child(const Json* value, std::string name) const {
  Self child = static_cast<const Self&>(*this);
  child.value_ = value;
  child.name_ = std::move(name);
  return child;
}

template <typename Self, typename Json>
void JsonCursor<Self, Json>::Expect(std::string_view what) const {
  static_cast<const Self&>(*this).Refuse(Self::Expecting(what));
}

template <typename Self, typename Json>
Self JsonCursor<Self, Json>::operator[](std::string_view key) const {
  const Json* member = nullptr;
  if (present()) {
    if (!value_->is_object()) Expect("an object");
    if (const auto found = value_->find(key); found != value_->end()) member = &*found;
  }
  return Child(member, name_.empty() ? std::string(key) : Format("{}.{}", name_, key));
}

template <typename Self, typename Json>
size_t JsonCursor<Self, Json>::Size() const {
  if (!present()) return 0;
  if (!value_->is_array()) Expect("a list");
  return value_->size();
}

template <typename Self, typename Json>
Self JsonCursor<Self, Json>::At(size_t index) const {
  return Child(&value_->at(index), Format("{}[{}]", name_, index));
}

template <typename Self, typename Json>
bool JsonCursor<Self, Json>::present() const {
  return value_ != nullptr && !value_->is_null();
}

template <typename Self, typename Json>
bool JsonCursor<Self, Json>::is_string() const {
  return value_ != nullptr && value_->is_string();
}

template <typename Self, typename Json>
bool JsonCursor<Self, Json>::is_array() const {
  return value_ != nullptr && value_->is_array();
}

template <typename Self, typename Json>
bool JsonCursor<Self, Json>::is_object() const {
  return value_ != nullptr && value_->is_object();
}

template <typename Self, typename Json>
double JsonCursor<Self, Json>::Number() const {
  if (!present() || !value_->is_number()) Expect("a number");
  return value_->template get<double>();
}

template <typename Self, typename Json>
bool JsonCursor<Self, Json>::Bool() const {
  if (!present() || !value_->is_boolean()) Expect("true or false");
  return value_->template get<bool>();
}

template <typename Self, typename Json>
const std::string& JsonCursor<Self, Json>::String() const {
  if (!is_string()) Expect("a string");
  return value_->template get_ref<const std::string&>();
}

}  // namespace ballast
