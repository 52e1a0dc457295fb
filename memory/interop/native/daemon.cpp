// At exit, Python before 3.14 ends a daemon thread that asks for the GIL by unwinding its stack.
// Our frames would then free Python's objects without the GIL, and almost any call into Python or
// NumPy may ask for it. So both extensions are linked with this routine in front of C++'s own, and
// the thread sleeps at the first of their frames, as later Pythons have it do.
#include <unistd.h>
#include <unwind.h>

using Personality = _Unwind_Reason_Code(int, _Unwind_Action, _Unwind_Exception_Class,
                                        _Unwind_Exception*, _Unwind_Context*);
extern "C" Personality __real___gxx_personality_v0, __wrap___gxx_personality_v0;

_Unwind_Reason_Code __wrap___gxx_personality_v0(int version, _Unwind_Action action,
                                                _Unwind_Exception_Class kind,
                                                _Unwind_Exception* thrown, _Unwind_Context* frame) {
  while (action & _UA_FORCE_UNWIND) pause();
  return __real___gxx_personality_v0(version, action, kind, thrown, frame);
}
