//! Runs a program that the kernel keeps from changing any file.
//!
//! Landlock guards contents and names. It has no right for modes, owners, times or attributes, and older
//! kernels let it pass Unix sockets, behind which a daemon would write for the program. A seccomp filter
//! refuses those calls.

use std::convert::Infallible;
use std::error::Error;
use std::ffi::OsString;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;
use std::{io, iter};

use landlock::{
    ABI, AccessFs, CompatLevel, Compatible, Ruleset, RulesetAttr, RulesetCreatedAttr, RulesetError, Scope,
    path_beneath_rules,
};
use libc::{
    BPF_ABS, BPF_ALU, BPF_AND, BPF_JEQ, BPF_JGE, BPF_JMP, BPF_K, BPF_LD, BPF_RET, BPF_W, c_long, sock_filter,
};
use tempfile::TempDir;

use crate::image::Environment;

const DEVICES: [&str; 3] = ["/dev/null", "/dev/zero", "/dev/full"];
const SCRATCH_VARIABLE: &str = "TMPDIR";

/// fchmodat2, setxattrat, removexattrat and file_setattr, whose numbers are the same on each architecture.
const NEWER_CALLS: [c_long; 4] = [452, 463, 466, 469];
const CALLS: [c_long; 12] = [
    libc::SYS_fchmod,
    libc::SYS_fchmodat,
    libc::SYS_fchown,
    libc::SYS_fchownat,
    libc::SYS_utimensat,
    libc::SYS_setxattr,
    libc::SYS_lsetxattr,
    libc::SYS_fsetxattr,
    libc::SYS_removexattr,
    libc::SYS_lremovexattr,
    libc::SYS_fremovexattr,
    // Its operations pass no filter.
    libc::SYS_io_uring_setup,
];
/// FS_IOC_SETFLAGS for 64 and 32 bits, FS_IOC_FSSETXATTR and FS_IOC_ENABLE_VERITY, which work on a file that is
/// open for reading.
const IOCTLS: [u32; 4] = [0x4008_6602, 0x4004_6602, 0x401c_5820, 0x4080_6685];

/// What differs between architectures.
struct Abi {
    audit_arch: u32,
    /// Further calls that do what `CALLS` do.
    calls: &'static [c_long],
    /// Calls that are refused with this first argument.
    multiplexed: &'static [(c_long, u32)],
}

#[cfg(target_arch = "x86_64")]
const ABI_HERE: Abi = Abi {
    audit_arch: 0xc000_003e,
    calls: &[
        libc::SYS_chmod,
        libc::SYS_chown,
        libc::SYS_lchown,
        libc::SYS_utime,
        libc::SYS_utimes,
        libc::SYS_futimesat,
    ],
    multiplexed: &[],
};
#[cfg(target_arch = "aarch64")]
const ABI_HERE: Abi = Abi { audit_arch: 0xc000_00b7, calls: &[], multiplexed: &[] };
#[cfg(target_arch = "x86")]
const ABI_HERE: Abi = Abi {
    audit_arch: 0x4000_0003,
    calls: &[
        libc::SYS_chmod,
        libc::SYS_chown,
        libc::SYS_chown32,
        libc::SYS_fchown32,
        libc::SYS_lchown,
        libc::SYS_lchown32,
        libc::SYS_utime,
        libc::SYS_utimes,
        libc::SYS_futimesat,
        // utimensat_time64
        412,
    ],
    // socket and socketpair. Their arguments are then in memory, where a filter cannot look.
    multiplexed: &[(libc::SYS_socketcall, 1), (libc::SYS_socketcall, 8)],
};
/// Calls from this number on are those of the x32 ABI.
const X32_BIT: u32 = 0x4000_0000;

/// The arguments that run `program` through [`exec_read_only`], and its temporary folder if one can be made.
pub(crate) fn wrap(
    program: Vec<OsString>,
    environment: &mut Environment,
    temporary_directory: &Path,
) -> (Vec<OsString>, Option<TempDir>) {
    let scratch = TempDir::with_prefix_in("pi-sbx-read-only-", temporary_directory).ok();
    let mut arguments: Vec<OsString> = vec!["/proc/self/exe".into(), "read-only".into()];
    if let Some(scratch) = &scratch {
        environment.insert(SCRATCH_VARIABLE.into(), scratch.path().into());
        arguments.extend(["--scratch".into(), scratch.path().into()]);
    }
    (arguments.into_iter().chain(["--".into()]).chain(program).collect(), scratch)
}

/// Becomes `program`, which can then write only in `scratch`. It fails if the kernel cannot enforce that.
pub fn exec_read_only(program: &[OsString], scratch: Option<&Path>) -> Result<Infallible, Box<dyn Error>> {
    let (name, arguments) = program.split_first().ok_or("no program was named")?;
    forbid_writing(scratch).map_err(|error| format!("Landlock cannot forbid writing here: {error}"))?;
    install(&filter()).map_err(|error| format!("seccomp cannot be used here: {error}"))?;
    Err(Command::new(name).args(arguments).exec().into())
}

fn forbid_writing(scratch: Option<&Path>) -> Result<(), RulesetError> {
    // Before this version, Landlock lets a file be truncated.
    let writing = AccessFs::from_write(ABI::V3);
    Ruleset::default()
        .set_compatibility(CompatLevel::HardRequirement)
        .handle_access(writing)?
        .set_compatibility(CompatLevel::BestEffort)
        .scope(Scope::Signal)?
        .create()?
        .add_rules(path_beneath_rules(DEVICES.iter().map(Path::new).chain(scratch), writing))?
        .restrict_self()
        .map(drop)
}

fn filter() -> Vec<sock_filter> {
    let step = |code: u32, k, jt, jf| sock_filter { code: code as u16, jt, jf, k };
    // The offsets are those of `seccomp_data`: the call's number, its architecture, then its arguments.
    let load = |offset| step(BPF_LD | BPF_W | BPF_ABS, offset, 0, 0);
    let skip_unless = |test, value, steps| step(BPF_JMP | test | BPF_K, value, 0, steps);
    let answer = |action| step(BPF_RET | BPF_K, action, 0, 0);
    let refuse = answer(libc::SECCOMP_RET_ERRNO | libc::EPERM as u32);
    let refuse_argument = |call: c_long, index: u32, mask, value| {
        let (is_call, masked) =
            (skip_unless(BPF_JEQ, call as u32, 4), step(BPF_ALU | BPF_AND | BPF_K, mask, 0, 0));
        [load(0), is_call, load(16 + 8 * index), masked, skip_unless(BPF_JEQ, value, 1), refuse]
    };
    // Another architecture's calls have other numbers, so none of them is let through.
    let other_architecture = [load(4), step(BPF_JMP | BPF_JEQ | BPF_K, ABI_HERE.audit_arch, 1, 0), refuse];
    let calls = CALLS.iter().chain(ABI_HERE.calls).chain(&NEWER_CALLS);
    (other_architecture.into_iter())
        .chain([load(0), skip_unless(BPF_JGE, X32_BIT, 1), refuse])
        .chain(calls.flat_map(|call| [skip_unless(BPF_JEQ, *call as u32, 1), refuse]))
        .chain(refuse_argument(libc::SYS_socket, 0, u32::MAX, libc::AF_UNIX as u32))
        // A pair for datagrams, which SOCK_RAW gives too, can send to any socket.
        .chain(refuse_argument(libc::SYS_socketpair, 1, 0b1110, libc::SOCK_DGRAM as u32))
        .chain(
            ABI_HERE.multiplexed.iter().flat_map(|&(call, first)| refuse_argument(call, 0, u32::MAX, first)),
        )
        .chain(IOCTLS.into_iter().flat_map(|request| refuse_argument(libc::SYS_ioctl, 1, u32::MAX, request)))
        .chain(iter::once(answer(libc::SECCOMP_RET_ALLOW)))
        .collect()
}

/// Landlock has set `no_new_privs`, which this needs.
fn install(filter: &[sock_filter]) -> io::Result<()> {
    let program = libc::sock_fprog { len: filter.len() as u16, filter: filter.as_ptr().cast_mut() };
    // SAFETY: the kernel only reads the program, which outlives the call.
    match unsafe { libc::prctl(libc::PR_SET_SECCOMP, libc::SECCOMP_MODE_FILTER, &raw const program) } {
        0 => Ok(()),
        _ => Err(io::Error::last_os_error()),
    }
}
