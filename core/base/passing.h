#pragma once

#include <functional>

namespace ballast {

// A long step calls this wherever it holds no lock, and no pin that the weight window covers. Shorter steps
// of other models may then run on this thread, before it returns. It is quick if none is waiting.
void LetOthersPass();

// Sets what LetOthersPass() does on this thread, which is otherwise nothing.
void SetPassingOnThisThread(std::function<void()> pass);

}  // namespace ballast
