#pragma once

namespace ballast {

// From now on Ctrl-C does not end the program, or does so again. A read that it interrupts returns.
void CatchInterrupts(bool catches = true);
// Whether it has been pressed since it was last forgotten.
bool Interrupted();
void ForgetInterrupt();

}  // namespace ballast
