//! `pi-sbx clean`: shows what pi-sbx keeps on the host, for all projects, and frees it.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use clap::Args;
use pi_sbx_base::text::printable;
use pi_sbx_base::{Answer, Problem, Project};
use pi_sbx_engine::history_home;
use pi_sbx_history::{Kept, remove_all, survey};
use pi_sbx_policy::plan::HostFacts;

use super::listing::count;
use crate::commands::scene::{Outcome, Scene};
use crate::stdout::print;

#[derive(Args)]
pub struct Arguments {
    /// Free it without asking
    #[arg(short, long)]
    yes: bool,
}

struct Item {
    folder: PathBuf,
    what: String,
    /// For a project's store. Any other folder is removed whole.
    store: Option<Kept>,
}

pub async fn run(scene: &Scene, Arguments { yes }: Arguments) -> Result<Outcome, Problem> {
    let (project, frontend) = (&scene.context().project, &scene.context().frontend);
    let (stores, unreadable): (Vec<_>, Vec<_>) =
        survey(&history_home(project)).into_iter().partition(Result::is_ok);
    unreadable
        .into_iter()
        .filter_map(Result::err)
        .for_each(|error| frontend.warn(printable(&error.to_string())));
    let items: Vec<_> = stores.into_iter().flatten().map(of_store).chain(caches(project)).collect();
    if items.is_empty() {
        return Ok("pi-sbx keeps nothing that could be freed.".to_owned().into());
    }
    let sizes: Vec<_> = items.iter().map(|item| disk_usage(&item.folder)).collect();
    for (item, bytes) in items.iter().zip(&sizes) {
        print(printable(&format!("{:>9}  {}", size(*bytes), item.what)));
    }
    let message =
        "No turn can be undone after that, and packages are downloaded again. Unapplied work stays.";
    let answer = if yes {
        Answer::Picked(true)
    } else {
        frontend.confirm("Free all this?".into(), message.into()).await
    };
    if answer != Answer::Picked(true) {
        return Ok("Nothing was freed. `pi-sbx clean --yes` frees all this, but for unapplied work."
            .to_owned()
            .into());
    }
    let mut failures = Vec::new();
    for Item { folder, store, .. } in &items {
        match store.as_ref().map_or_else(|| remove_all(folder).map(|()| true), pi_sbx_history::clean) {
            Ok(true) => {}
            Ok(false) => failures.push(format!("{} is in use. Try again in a moment.", folder.display())),
            Err(error) => failures.push(format!("{} could not be freed: {error}.", folder.display())),
        }
    }
    let freed =
        sizes.iter().sum::<u64>().saturating_sub(items.iter().map(|item| disk_usage(&item.folder)).sum());
    let lines: Vec<_> =
        [format!("Freed {}.", size(freed))].iter().chain(&failures).map(|line| printable(line)).collect();
    Ok(Outcome { text: lines.join("\n"), is_partial: !failures.is_empty(), ..Outcome::default() })
}

fn of_store(kept: Kept) -> Item {
    let copies = match (kept.copies, kept.needed_copies) {
        (0, _) => String::new(),
        (all, 0) => format!(", {}", count(all, "copy")),
        (all, needed) => format!(", {} ({needed} in use or with unapplied work)", count(all, "copy")),
    };
    Item {
        folder: kept.folder.clone(),
        what: format!("checkpoints of {}: {}{copies}", kept.root, count(kept.turns, "turn")),
        store: Some(kept),
    }
}

/// The built-in sandbox's caches, and Cargo's from the build of a source install.
fn caches(project: &Project) -> impl Iterator<Item = Item> {
    let folders = |parent: PathBuf| {
        fs::read_dir(parent).into_iter().flatten().flatten().filter(|each| each.path().is_dir())
    };
    let mut homes = HostFacts::gather(project.clone(), PathBuf::new()).cache_homes();
    homes.dedup();
    // A sandbox that can write one of those places could have made it a symlink to any folder.
    let is_ours = |each: &fs::DirEntry| {
        each.file_name()
            .to_str()
            .is_some_and(|name| name.len() == 16 && u64::from_str_radix(name, 16).is_ok())
    };
    let packages = homes
        .into_iter()
        .flat_map(folders)
        .filter(is_ours)
        .map(|each| ("the built-in sandbox's caches", each.path()));
    let builds = folders(project.agent_dir.join("pi-sbx/build"))
        .filter(|each| each.file_name().as_encoded_bytes().starts_with(b"cargo-"));
    let all = packages.chain(builds.map(|each| ("the cache of pi-sbx's own build", each.path())));
    all.map(|(what, folder)| Item { what: format!("{what}, in {}", folder.display()), folder, store: None })
}

fn disk_usage(folder: &Path) -> u64 {
    let (mut bytes, mut folders) = (0, vec![folder.to_owned()]);
    while let Some(folder) = folders.pop() {
        for (each, found) in fs::read_dir(folder)
            .into_iter()
            .flatten()
            .flatten()
            .filter_map(|each| Some((each.path(), each.metadata().ok()?)))
        {
            bytes += found.blocks() * 512;
            folders.extend(found.is_dir().then_some(each));
        }
    }
    bytes
}

fn size(bytes: u64) -> String {
    format!("{:.1} MB", bytes as f64 / 1e6)
}
