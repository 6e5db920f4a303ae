//! Leads Java, Maven and Gradle to the proxy, since none of them reads `http_proxy`.
//!
//! Each JDK gets the proxy in its `net.properties`. `JAVA_TOOL_OPTIONS` would do too, but makes every
//! Java program print a line.

use std::path::PathBuf;

use pi_sbx_base::text::is_plain_name;
use pi_sbx_policy::AccessPlan;

use super::environment::{OWN_HOSTS, PROXY_PORT, Variables, prepend};
use super::layers::{Files, Layers};
use super::runtimes;

const COLLECTIONS: [&str; 10] = [
    "/usr/lib/jvm",
    "/usr/lib64/jvm",
    "/usr/java",
    "/opt/java",
    ".asdf/installs/java",
    ".gradle/jdks",
    ".jdks",
    ".jenv/versions",
    ".local/share/mise/installs/java",
    ".sdkman/candidates/java",
];
/// In Java 9 and later, in a JDK 8, and in a JRE 8.
const NET_PROPERTIES: [&str; 3] = ["conf/net.properties", "jre/lib/net.properties", "lib/net.properties"];
/// The second keeps Maven 3.9 from warning of the first.
const MAVEN_OPTIONS: &str = "-Daether.connector.http.useSystemProperties=true \
                             -Dorg.slf4j.simpleLogger.log.org.eclipse.aether.transport.http.HttpTransporter=error";
const TRUST_STORES: [&str; 2] = ["lib/security/cacerts", "jre/lib/security/cacerts"];

fn find_jdks(plan: &AccessPlan, variables: &Variables) -> Vec<PathBuf> {
    let mut jdks = runtimes::find(plan, "java", &COLLECTIONS);
    jdks.extend(variables.get("JAVA_HOME").map(PathBuf::from).filter(|folder| folder.is_absolute()));
    jdks
}

/// Where each JDK may keep its certificate authorities.
pub fn trust_stores(plan: &AccessPlan, variables: &Variables) -> Vec<PathBuf> {
    find_jdks(plan, variables).iter().flat_map(|jdk| TRUST_STORES.map(|name| jdk.join(name))).collect()
}

pub fn use_proxy(layers: &mut Layers, files: &mut Files, variables: &mut Variables, plan: &AccessPlan) {
    let jdks = find_jdks(plan, variables);
    if jdks.is_empty() {
        return;
    }
    let mut has_proxy = false;
    for file in jdks.iter().flat_map(|jdk| NET_PROPERTIES.map(|name| jdk.join(name))) {
        has_proxy |= layers.amend(plan, &file, |own| [own, properties("\n").into()].concat());
    }
    // A list of hosts has characters that the scripts of Maven and Gradle would take for the shell's. Java's
    // default is the loopback too.
    let options: Vec<_> = proxy().map(|(key, value)| format!("-D{key}={value}")).collect();
    let options = options.join(" ");
    if !has_proxy {
        prepend(variables, "JAVA_TOOL_OPTIONS", &options);
    }

    // Both have an HTTP client of their own. The files serve the sandbox's own home folder, and the variables one
    // that is the host's, or a command that names other settings.
    files
        .entry(plan.home.join(".gradle/gradle.properties"))
        .or_default()
        .extend(properties("\nsystemProp.").bytes());
    let settings =
        files.entry(plan.home.join(".m2/settings.xml")).or_insert_with(|| "<settings>\n</settings>\n".into());
    *settings =
        String::from_utf8_lossy(settings).replace("</settings>", &(maven_proxies() + "</settings>")).into();
    // Java takes the home folder from /etc/passwd, and the caches lie under HOME.
    let home = plan.home.to_str().filter(|home| is_plain_name(home, "/._-@+"));
    let options = options + &home.map(|home| format!(" -Duser.home={home}")).unwrap_or_default();
    prepend(variables, "MAVEN_OPTS", &format!("{options} {MAVEN_OPTIONS}"));
    prepend(variables, "GRADLE_OPTS", &options);
}

fn proxy() -> impl Iterator<Item = (String, String)> {
    ["http", "https"].into_iter().flat_map(|scheme| {
        [
            (format!("{scheme}.proxyHost"), "127.0.0.1".into()),
            (format!("{scheme}.proxyPort"), PROXY_PORT.to_string()),
        ]
    })
}

fn own_hosts() -> String {
    OWN_HOSTS.join("|").replace("::1", "[::1]")
}

fn properties(before_each: &str) -> String {
    let all = proxy().chain([("http.nonProxyHosts".into(), own_hosts())]);
    all.map(|(key, value)| format!("{before_each}{key}={value}")).chain(["\n".into()]).collect()
}

fn maven_proxies() -> String {
    let own = OWN_HOSTS.join("|");
    let each = ["http", "https"].map(|scheme| {
        format!(
            "<proxy><id>pi-sbx-{scheme}</id><protocol>{scheme}</protocol><host>127.0.0.1</host>\
             <port>{PROXY_PORT}</port><nonProxyHosts>{own}</nonProxyHosts></proxy>\n"
        )
    });
    format!("<proxies>\n{}</proxies>\n", each.concat())
}
