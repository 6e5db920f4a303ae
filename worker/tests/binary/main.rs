//! Drives the real binary. `PI_SBX_TEST_WORKER` names another build of it, or an emulator and a build.

mod bash;
mod listen;
mod login;
mod processes;
mod self_check;
mod server;
mod support;
