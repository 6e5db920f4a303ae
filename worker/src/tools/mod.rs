//! read, write, edit, grep, find and ls, with the results of Pi's own. `docs/tools.md` lists where
//! they differ. Each blocks until it is done, and keeps no content or listing for the next call.

pub mod edit;
mod edit_error;
mod error;
mod files;
mod head;
mod ls;
mod path_at;
mod path_rules;
mod read;
mod refresh;
mod result;
mod save;
mod search;
mod shared_mounts;
mod spaces;
#[cfg(test)]
mod tests;
mod write;

use pi_sbx_protocol::{Answer, Reply, Request, Tool, limits};
use tokio_util::sync::CancellationToken;

pub use error::ToolError;
use error::check_cancelled;
pub use path_rules::set_path_rules;
use refresh::CacheRefresher;
pub use result::Finished;
use result::whole_text;

/// Runs one call. The caller runs writes and edits one at a time, in the order of their arrival.
pub fn run(request: &Request, body: Vec<u8>, cancel: &CancellationToken) -> Finished {
    dispatch(request, &body, cancel)
        .unwrap_or_else(|error| Answer { reply: Reply::failed(error.to_string()), body: Vec::new() }.into())
}

fn dispatch(request: &Request, body: &[u8], cancel: &CancellationToken) -> Result<Finished, ToolError> {
    check_cancelled(cancel)?;
    let typed = request.path.as_path();
    let respelled = spaces::respell(typed, &request.given_path, request.tool == Tool::Write);
    let path = respelled.as_deref().unwrap_or(typed);
    let refresher = &CacheRefresher::of(path);
    // A file that a rule hides looks absent, and must not be taken for one with another spelling.
    for path in [typed].into_iter().chain(respelled.as_deref()) {
        path_rules::check(path, matches!(request.tool, Tool::Write | Tool::Edit { .. }))?;
    }
    // Any amount of `a/../` can come before a name, and results repeat it.
    let given = &request.given_path[..request.given_path.floor_char_boundary(limits::TEXT_BYTES / 2)];
    match &request.tool {
        Tool::Read { offset, limit } => {
            read::run(path, typed, refresher, given, *offset, *limit, cancel).map(Finished::from)
        }
        Tool::Write => write::run(path, refresher, given, body, cancel),
        Tool::Edit { edits } => edit::run(path, refresher, given, edits, body, cancel),
        Tool::Grep { pattern, glob, ignore_case, literal, context, limit } => {
            let query = search::grep::Query {
                pattern,
                glob: glob.as_deref(),
                ignore_case: *ignore_case,
                literal: *literal,
                context: *context,
                limit: *limit,
            };
            search::grep::run(path, refresher, &query, cancel).map(Finished::from)
        }
        Tool::Find { pattern, limit } => {
            search::find::run(path, refresher, pattern, *limit, cancel).map(Finished::from)
        }
        Tool::Ls => ls::run(path, refresher, cancel).map(Finished::from),
        Tool::Bash { .. }
        | Tool::ReadOnlyBash { .. }
        | Tool::Forward { .. }
        | Tool::Process(_)
        | Tool::Listen { .. }
        | Tool::Accept { .. } => Err(ToolError::Malformed("this is not a file tool")),
    }
}
