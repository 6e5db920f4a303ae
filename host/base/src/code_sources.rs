//! The files of a project that the host's programs obey.

/// Names that can run code, in any folder from which the user might start Pi, an editor, git or a shell.
pub const CODE_SOURCES: &[&str] = &[
    ".pi",
    ".agents",
    ".mcp.json",
    ".claude/settings.json",
    ".claude/settings.local.json",
    ".claude/hooks",
    ".codex/config.toml",
    ".cursor/mcp.json",
    ".cursor/hooks.json",
    ".envrc",
    "mise.toml",
    ".mise.toml",
    ".vscode",
    ".zed",
    ".idea/runConfigurations",
    ".devcontainer",
    ".devcontainer.json",
    ".exrc",
    ".nvim.lua",
    ".dir-locals.el",
    ".gitmodules",
    ".husky",
    ".pre-commit-config.yaml",
    "lefthook.yml",
    ".lefthook.yml",
    ".gitconfig",
    ".profile",
    ".bash_profile",
    ".bashrc",
    ".zshenv",
    ".zshrc",
];

/// What Pi loads or starts from this package.
pub const OWN_FILES: &[&str] = &["package.json", "extension", "bin", "dist", "scripts"];
