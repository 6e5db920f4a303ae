//! Go.

use crate::formats::lines;
use crate::importer::{Importer, Place};
use crate::keys::{Keys, Kind};

pub const MARKERS: &str = "go.mod go.work";

/// The places of its caches are not here, since the sandbox has its own.
pub const KEYS: Keys = &[
    (Kind::LoginHelper, "goauth"),
    (Kind::Locations, "goproxy"),
    (
        Kind::Plain,
        "go111module goamd64 goarch goarm goarm64 godebug goexperiment gofips140 goflags gogc goinsecure gomaxprocs \
         gomemlimit gonoproxy gonosumdb goos goprivate gosumdb gotoolchain govcs gowork cgo-enabled cgo-*flags cc cxx",
    ),
];

pub fn import(importer: &mut Importer) {
    let host = importer.host;
    let from = match host.variable("GOENV") {
        Some("off") => return,
        Some(file) => host.project.cwd.join(file),
        None => host.in_config_home("go/env"),
    };
    let place = Place::new(from, host.in_home(".config/go/env"), MARKERS);
    importer.import(place, |importer, text| Ok(lines::properties(importer, KEYS, text)));
}
