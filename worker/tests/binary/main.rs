//! Drives the real binary. `PI_SBX_TEST_WORKER` names another build of it, or an emulator and a build.

mod processes;
mod support;
