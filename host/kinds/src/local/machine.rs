//! What programs ask of the machine itself: its limits on processors and memory, and who the user is.

use std::fs;
use std::path::{Path, PathBuf};

use pi_sbx_base::environment::variable;
use pi_sbx_base::paths::canonical;
use pi_sbx_base::text::is_plain_name;
use pi_sbx_policy::{AccessPlan, Policy};

use super::layers::{Layer, Layers};

const CGROUPS: &str = "/sys/fs/cgroup";
/// The controllers of cgroup v1 that runtimes read. Java wants all of them.
const CONTROLLERS: [&str; 5] = ["cpu", "cpuacct", "cpuset", "memory", "pids"];
/// The limits of cgroup v2 that a cgroup above the sandbox's own may set.
const LIMITS: [&str; 3] = ["cpu.max", "memory.high", "memory.max"];

/// Shows the sandbox its own cgroup, and none beside or above it. That is the top one in its namespace, so it
/// goes where runtimes look for the top.
pub fn show_limits(layers: &mut Layers, policy: &Policy) {
    let [cgroups, mounts] =
        ["cgroup", "mountinfo"].map(|name| fs::read_to_string(Path::new("/proc/self").join(name)));
    for (mount_point, own) in own_cgroups(&cgroups.unwrap_or_default(), &mounts.unwrap_or_default()) {
        if !mount_point.starts_with(CGROUPS) || !own.is_dir() {
            continue;
        }
        layers.add_if_free(mount_point.clone(), Layer::View(own.clone()));
        for name in LIMITS.into_iter().filter(|name| own.join(name).is_file()) {
            let above = own.ancestors().take_while(|folder| folder.starts_with(&mount_point));
            let limits = above.filter_map(|folder| fs::read_to_string(folder.join(name)).ok());
            let cap =
                policy.memory_limit().filter(|_| name == "memory.max").map(|(bytes, _)| format!("{bytes}\n"));
            if let Some(limit) = tightest(limits.chain(cap)) {
                layers.replace(mount_point.join(name), limit.into());
            }
        }
    }
}

/// Each mount point of a hierarchy that sets limits, with this process's folder in it.
fn own_cgroups(cgroups: &str, mounts: &str) -> Vec<(PathBuf, PathBuf)> {
    let own = |mount: &str| {
        let (left, right) = mount.split_once(" - ")?;
        let (left, right): (Vec<_>, Vec<_>) = (left.split(' ').collect(), right.split(' ').collect());
        let (root, mount_point) = (left.get(3)?, Path::new(left.get(4)?));
        let controller = match right[0] {
            "cgroup2" if mount_point == Path::new(CGROUPS) => "",
            "cgroup" => right.get(2)?.split(',').find(|option| CONTROLLERS.contains(option))?,
            _ => return None,
        };
        let mut rows = cgroups.lines().filter_map(|row| row.split_once(':')?.1.split_once(':'));
        let (_, path) = rows.find(|(names, _)| names.split(',').any(|name| name == controller))?;
        let below = Path::new(path).strip_prefix(root).ok().filter(|below| !below.starts_with(".."))?;
        Some((mount_point.to_owned(), mount_point.join(below)))
    };
    mounts.lines().filter_map(own).collect()
}

/// The lowest of limits such as `max`, `1024` or `50000 100000`, if any is one.
fn tightest(limits: impl Iterator<Item = String>) -> Option<String> {
    let amount = |limit: &str| {
        let mut numbers = limit.split_whitespace().map(str::parse::<f64>);
        Some(numbers.next()?.ok()? / numbers.next().and_then(Result::ok).unwrap_or(1.0))
    };
    let amounts = limits.filter_map(|limit| Some((amount(&limit)?, limit)));
    amounts.min_by(|(one, _), (other, _)| one.total_cmp(other)).map(|(_, limit)| limit)
}

/// Adds a user whom only a directory service knows to /etc/passwd, since that service's socket is out of reach.
pub fn name_user(layers: &mut Layers, plan: &AccessPlan) {
    let (uid, gid) = (rustix::process::getuid().as_raw().to_string(), rustix::process::getgid().as_raw());
    let file = canonical(Path::new("/etc/passwd"));
    if let Ok(users) = fs::read_to_string(&file)
        && !users.lines().any(|user| user.split(':').nth(2) == Some(&uid))
        && plan.rules.read_denial(&file).is_none()
        && let Some(name) = variable("USER").filter(|name| is_plain_name(name, "._-@\\$"))
    {
        let shell = variable("SHELL").unwrap_or("/bin/sh".into());
        let user = format!("{name}:x:{uid}:{gid}::{}:{shell}", plan.home.display());
        layers.replace(file, format!("{}\n{user}\n", users.trim_end()).into());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_own_cgroup_is_found_in_both_versions_and_in_a_container() {
        let v2 = "30 1 0:2 / /sys/fs/cgroup rw shared:4 - cgroup2 cgroup2 rw,nsdelegate";
        let v1 = "31 1 0:3 /docker/a /sys/fs/cgroup/cpu,cpuacct ro - cgroup cgroup rw,cpu,cpuacct\n\
                  32 1 0:4 / /sys/fs/cgroup/freezer ro - cgroup cgroup rw,freezer\n\
                  33 1 0:5 / /sys/fs/cgroup/unified ro - cgroup2 cgroup2 rw";
        for (cgroups, mounts, expected) in [
            ("0::/user.slice/a:b.scope", v2, Some("/sys/fs/cgroup/user.slice/a:b.scope")),
            ("0::/../other", v2, None),
            ("2:freezer:/x\n1:cpu,cpuacct:/docker/a/b\n0::/", v1, Some("/sys/fs/cgroup/cpu,cpuacct/b")),
        ] {
            let found: Vec<_> = own_cgroups(cgroups, mounts).into_iter().map(|(_, own)| own).collect();
            assert_eq!(found, Vec::from_iter(expected.map(PathBuf::from)));
        }
    }

    #[test]
    fn the_lowest_limit_counts_whatever_its_period() {
        let of = |limits: &[&str]| tightest(limits.iter().map(|limit| limit.to_string()));
        assert_eq!(of(&["max 100000", "200000 100000", "300000 200000"]).as_deref(), Some("300000 200000"));
        assert_eq!(of(&["2048\n", "max\n", "4096\n"]).as_deref(), Some("2048\n"));
        assert_eq!(of(&["max\n"]), None);
    }
}
