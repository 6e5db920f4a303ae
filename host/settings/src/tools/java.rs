//! Maven and Gradle.

use std::fs;

use pi_sbx_base::paths::canonical;

use crate::formats::{lines, xml};
use crate::importer::{Importer, Place};
use crate::keys::{Keys, Kind};

pub const MARKERS: &str = "pom.xml build.gradle build.gradle.kts settings.gradle settings.gradle.kts";

/// `localRepository` is not here, since the sandbox has its own. A profile's properties can have any name, and
/// often hold passwords.
const MAVEN_KEYS: Keys = &[
    (Kind::Login, "servers.server.password servers.server.privatekey servers.server.*.property.value"),
    (Kind::Proxy, "proxies.proxy.host"),
    (Kind::Locations, "mirrors.mirror.url profiles.profile.*repository.url toolchain.configuration.jdkhome"),
    (
        Kind::Plain,
        "activeprofiles.activeprofile interactivemode offline mirrors.mirror.* plugingroups.plugingroup \
         profiles.profile.id profiles.profile.activation.* profiles.profile.*repositories.* \
         profiles.profile.properties.maven.compiler.* profiles.profile.properties.maven.test.* \
         profiles.profile.properties.project.*encoding profiles.profile.properties.skip* \
         servers.server.id servers.server.username servers.server.*.property.name toolchain.type toolchain.provides.*",
    ),
];
const GRADLE_KEYS: Keys = &[
    (Kind::Proxy, "systemprop.http*.proxyhost"),
    (Kind::Unwanted, "systemprop.http*.proxy* signing.*"),
    (Kind::Login, "*password *token *secret *key"),
    (Kind::JavaOptions, "org.gradle.jvmargs kotlin.daemon.jvmargs"),
    (Kind::Path, "org.gradle.java.home systemprop.javax.net.ssl.truststore"),
    (
        Kind::Plain,
        "org.gradle.caching* org.gradle.configuration-cache* org.gradle.configureondemand org.gradle.console* \
         org.gradle.daemon* org.gradle.java.installations.* org.gradle.logging.* org.gradle.parallel \
         org.gradle.priority org.gradle.vfs.* org.gradle.warning.mode org.gradle.welcome org.gradle.workers.max \
         android.enablejetifier android.useandroidx kotlin.code.style kotlin.incremental systemprop.file.encoding \
         systemprop.javax.net.ssl.truststoretype",
    ),
];

pub fn import(importer: &mut Importer) {
    let host = importer.host;
    for file in [".m2/settings.xml", ".m2/toolchains.xml"].map(|name| host.in_home(name)) {
        importer.import(Place::new(file.clone(), file, MARKERS), |importer, text| {
            xml::filter(importer, MAVEN_KEYS, text)
        });
    }
    let gradle = host.path_from(&["GRADLE_USER_HOME"], ".gradle");
    let place =
        Place::new(gradle.join("gradle.properties"), host.in_home(".gradle/gradle.properties"), MARKERS);
    importer.import(place, |importer, text| Ok(lines::properties(importer, GRADLE_KEYS, text)));

    let has_content = |name: &str| {
        fs::read_dir(gradle.join(name)).map_or(gradle.join(name).is_file(), |mut all| all.next().is_some())
    };
    for name in ["init.gradle", "init.gradle.kts", "init.d"].into_iter().filter(|name| has_content(name)) {
        let (from, to) = (gradle.join(name), host.in_home(".gradle").join(name));
        if !host.access.is_shared(&canonical(&from)) {
            importer.within(&host.short(&from), MARKERS, |importer| {
                importer.lose("all of it, because a secret in a script cannot be told from the rest".into());
            });
        } else if from != to {
            importer.settings.symlinks.push((to, from));
        }
    }
}
