//! The environment variables that the sandbox starts with.

use std::collections::BTreeMap;
use std::env;
use std::ffi::OsString;
use std::path::PathBuf;

use pi_sbx_policy::plan::defaults;
use pi_sbx_policy::{AccessPlan, Policy};

pub type Variables = BTreeMap<String, OsString>;

/// The proxy's port on the sandbox's loopback. No development server is known to use it.
pub const PROXY_PORT: u16 = 23128;
/// The names of the sandbox's own loopback, which is reached without the proxy.
pub const OWN_HOSTS: [&str; 4] = ["localhost", "127.0.0.1", "::1", "0.0.0.0"];
const DEFAULTS: [(&str, &str); 4] = [
    ("LANG", "C.UTF-8"),
    ("NODE_USE_ENV_PROXY", "1"),
    // Without it, `npm test` would raise a question about the registry.
    ("npm_config_update_notifier", "false"),
    // The cache is another mount than the project, so uv would warn that it cannot link files.
    ("UV_LINK_MODE", "copy"),
];

/// Of two values for one name, the later wins.
pub fn variables(policy: &Policy, plan: &AccessPlan) -> Variables {
    let mut variables = Variables::from(DEFAULTS.map(|(name, value)| (name.into(), value.into())));
    if plan.grants.iter().any(|grant| grant.path.ends_with("mise")) {
        // mise keeps the user's trust in a folder that the sandbox lacks, and the project's code runs here anyway.
        let top =
            plan.grants.iter().map(|grant| &grant.path).filter(|path| plan.workspace.starts_with(path)).min();
        variables.insert("MISE_TRUSTED_CONFIG_PATHS".into(), top.unwrap_or(&plan.tree).into());
    }
    variables.extend(plan.settings.variables.iter().map(|(name, value)| (name.clone(), value.into())));
    variables.extend(policy.passed_variables().filter_map(|name| Some((name.into(), env::var_os(name)?))));
    variables.extend(policy.set_variables().map(|(name, value)| (name.into(), value.into())));

    let mut path = Vec::new();
    for folder in plan.search_path.iter().cloned().chain(defaults::SYSTEM_PATH.map(PathBuf::from)) {
        if !path.contains(&folder) {
            path.push(folder);
        }
    }
    if !policy.set_variables().any(|(name, _)| name == "PATH") {
        variables.insert("PATH".into(), env::join_paths(path).expect("they were split at colons"));
    }
    variables.insert("HOME".into(), plan.home.clone().into());
    let (proxy, own) = (format!("http://127.0.0.1:{PROXY_PORT}"), OWN_HOSTS.join(","));
    for (name, value) in
        [("http_proxy", &proxy), ("https_proxy", &proxy), ("all_proxy", &proxy), ("no_proxy", &own)]
    {
        variables.extend([name.into(), name.to_uppercase()].map(|name| (name, value.into())));
    }
    // From version 2 on, Yarn reads only its own.
    variables.extend(["YARN_HTTP_PROXY", "YARN_HTTPS_PROXY"].map(|name| (name.into(), (&proxy).into())));
    variables
}

/// Puts options before those that a variable has, so that the user's win.
pub fn prepend(variables: &mut Variables, name: &str, options: &str) {
    let mut value = OsString::from(options);
    if let Some(own) = variables.get(name) {
        value.extend([" ".as_ref(), own.as_os_str()]);
    }
    variables.insert(name.into(), value);
}
