//! How long the controller waits for each thing. Tests shorten these, so that none waits one out.

use std::str::FromStr;
use std::time::Duration;

use pi_sbx_protocol::limits;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Timings {
    /// How long to look for a sandbox, or for one that was lost.
    pub search: Duration,
    /// The pause between two looks.
    pub poll: Duration,
    /// How long a listing, or another question to a sandbox's tool, may take.
    pub query: Duration,
    /// How long a sandbox may be silent while its worker starts, in place of its kind's own time.
    pub start: Option<Duration>,
    /// How long sending the worker may take in all.
    pub upload: Duration,
    /// How long the image's startup hooks may take. It is a little over the 60 s that their helper gets.
    pub readiness: Duration,
    /// How long a call waits for a sandbox that is not ready.
    pub call_wait: Duration,
    /// The time between pings to the worker.
    pub heartbeat: Duration,
    /// How long the worker has to confirm an abort, before the call ends anyway.
    pub abort: Duration,
    /// How long the worker has to end its commands, before its client is killed.
    pub close: Duration,
}

impl Default for Timings {
    fn default() -> Self {
        let seconds = Duration::from_secs;
        Self {
            search: seconds(60),
            poll: seconds(1),
            query: seconds(10),
            start: None,
            upload: seconds(600),
            readiness: seconds(65),
            call_wait: seconds(2),
            heartbeat: limits::HEARTBEAT,
            abort: seconds(1),
            close: seconds(2),
        }
    }
}

/// Reads `heartbeat=500,query=1000`, in milliseconds. What is not named keeps its default.
impl FromStr for Timings {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let mut timings = Self::default();
        for setting in text.split(',').map(str::trim).filter(|setting| !setting.is_empty()) {
            let (name, value) = setting.split_once('=').unwrap_or((setting, ""));
            let timing = match name {
                "search" => &mut timings.search,
                "poll" => &mut timings.poll,
                "query" => &mut timings.query,
                "start" => timings.start.insert(Duration::ZERO),
                "upload" => &mut timings.upload,
                "readiness" => &mut timings.readiness,
                "heartbeat" => &mut timings.heartbeat,
                "abort" => &mut timings.abort,
                "close" => &mut timings.close,
                _ => {
                    return Err(format!(
                        "\"{name}\" is not search, poll, query, start, upload, readiness, heartbeat, abort or close"
                    ));
                }
            };
            *timing = match value.parse::<u32>() {
                Ok(milliseconds @ 1..) => Duration::from_millis(milliseconds.into()),
                _ => return Err(format!("{name} needs a number of milliseconds above 0")),
            };
        }
        // The worker counts silence on its own clock, and would end itself between two pings.
        if timings.heartbeat > limits::HEARTBEAT {
            return Err(format!("heartbeat is at most {} ms", limits::HEARTBEAT.as_millis()));
        }
        Ok(timings)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_is_not_set_keeps_the_documented_default() {
        let Timings { search, poll, query, start, upload, readiness, call_wait, heartbeat, abort, close } =
            "poll=7, ".parse().unwrap();
        let all = [search, poll, query, upload, readiness, call_wait, heartbeat, abort, close];
        assert_eq!(
            all.map(|time| time.as_millis()),
            [60_000, 7, 10_000, 600_000, 65_000, 2000, 5000, 1000, 2000]
        );
        assert_eq!(start, None);
    }

    #[test]
    fn a_mistake_is_refused() {
        for text in ["beat=1", "poll", "poll=0", "poll=1s", "poll=-1", "search=99999999999", "heartbeat=5001"]
        {
            assert!(text.parse::<Timings>().is_err(), "{text}");
        }
    }
}
