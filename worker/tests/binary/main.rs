//! Drives the real binary. `PI_SBX_TEST_WORKER` names another build of it, and
//! `PI_SBX_TEST_EMULATOR` a program to run that with.

mod bash;
mod capacity;
mod listen;
mod login;
mod processes;
mod self_check;
mod server;
mod support;
