// Git, with the global settings that people have.
import { join } from "node:path";
import type { Files } from "../support/index.ts";
import { type Plan, SECRET } from "./compare.ts";

/** Kept in a repository of dotfiles, with a second identity for the folder that holds the project. */
const HOME: Files = {
	".gitconfig": { link: "dotfiles/gitconfig" },
	"dotfiles/gitconfig": `[user]
	name = Me "at home"
	email = me@home.test
[init]
	defaultBranch = trunk
[http]
	sslCAInfo = ~/certs/ca.pem
[github]
	token = ${SECRET}
[credential]
	helper = "!f() { echo password=${SECRET}; }; f"
[includeIf "gitdir:~/code/"]
	path = dotfiles/work
[includeIf "gitdir:~/elsewhere/"]
	path = dotfiles/other
`,
	"dotfiles/work": "[user]\n\temail = me@work.test\n[include]\n\tpath = ~/.gitconfig.local\n",
	"dotfiles/other": "[user]\n\temail = me@other.test\n[commit]\n\tgpgSign = true\n",
};

const bare = (folder: string, name: string) => `git init -q --bare ${join(folder, name)}`;

export const settings: Plan = async () => ({
	home: {
		...HOME,
		".gitconfig.local": `[core]
	autocrlf = input
	hooksPath = ~/.githooks
	excludesFile = ~/.gitignore_global
[alias]
	last = log -1 --format='%an <%ae> %ad %s' --date=local
	count = !~/scripts/count
[merge]
	conflictStyle = diff3
[rebase]
	autoSquash
[filter "upper"]
	clean = tr a-z A-Z
`,
		".config/git/attributes": "*.loud filter=upper\n",
		".gitignore_global": "*.log\n",
		".githooks/commit-msg": { link: "../dotfiles/commit-msg" },
		".githooks/pre-commit": "#!/bin/sh\n! git diff --cached | grep FORBIDDEN\n",
		"dotfiles/commit-msg": '#!/bin/sh\nprintf "\\nChecked: yes\\n" >>"$1"\n',
		".git-template/description": "from the template\n",
		"scripts/count": "#!/bin/sh\ngit rev-list --count HEAD\n",
	},
	project: { "dos.txt": "one\r\ntwo\r\n", "a.loud": "quiet\n", "debug.log": "" },
	before: [
		"git init -q && git add . && git commit -qm First",
		"git config --global init.templateDir '~/.git-template'",
	],
	steps: [
		"sed -i s/two/2/ dos.txt && echo more >>a.loud && git commit -am Second && git show --numstat --format=%B",
		"git show HEAD:a.loud && git status --short && git last && git count",
		"echo FORBIDDEN >bad && git add bad && ! git commit -m Bad && git rm -qf bad",
		"echo 3 >>dos.txt && git commit -qa --fixup HEAD && GIT_SEQUENCE_EDITOR=: git rebase -qi HEAD~2 && git count",
		"git switch -qc side HEAD~ && echo side >dos.txt && git commit -qam Side && ! git merge trunk && cat dos.txt",
		"git merge --abort && git init /tmp/$USER-$PPID-new >/dev/null && cd /tmp/$USER-$PPID-new && cat .git/description && git branch --show-current && rm -rf $PWD",
	],
	shows: [
		/^1\t1\tdos.txt$/m,
		/Checked: yes/,
		/QUIET\nMORE/,
		/me@work.test> Wed Jan 1 12:00/,
		/^\|{7}/m,
		/template\ntrunk/,
	],
});

export const lfs: Plan = async (_, site) => ({
	home: HOME,
	project: { "m.bin": "first model" },
	before: [
		bare(site.folder, "app.git"),
		// Git LFS does not expand `~`.
		"git config --global http.sslCAInfo ~/certs/ca.pem",
		"git lfs install --skip-repo && git init -q && git lfs track '*.bin' && git add . && git commit -qm First",
		`git remote add origin ${site.url}/app.git && git config lfs.${site.url}/app.git/info/lfs.locksverify false`,
		"git push -qu origin trunk",
	],
	steps: [
		"echo second model >m.bin && git commit -qam Second && git show HEAD:m.bin",
		"git lfs track '*.dat' && echo data >a.dat && git add . && git commit -qm Third",
		"git push -q && git lfs ls-files",
		"rm -r .git/lfs/objects m.bin && git checkout -q m.bin && cat m.bin",
	],
	shows: [/^version https:\/\/git-lfs/m, /\* a\.dat/, /^second model$/m],
});

export const remotes: Plan = async (_, site) => ({
	home: HOME,
	project: { "a.txt": "one\n", ".gitignore": "build\n", "build/out": "" },
	before: [
		`${bare(site.folder, "app.git")} && ${bare(site.folder, "part.git")}`,
		`git init -q && git add . && git commit -qm First && git push -q ${site.url}/part.git trunk`,
		`git submodule -q add ${site.url}/part.git part && git commit -qm Part`,
		"git submodule -q deinit --all && rm -rf .git/modules",
	],
	steps: [
		`git remote add origin ${site.url}/app.git && git push -u origin trunk`,
		"git submodule update --init && cat part/a.txt",
		"git -C part commit -q --allow-empty -m Inner && git commit -qam Outer && git status -sb",
		"git switch -c topic && git push -qu origin topic && git branch -m renamed && git branch -vv",
		"git worktree add .trees/review -b review && git -C .trees/review commit --allow-empty -m Review",
		"git worktree list && git worktree remove .trees/review && git branch -D review",
		"echo two >>a.txt && touch new && git stash -a && ls && git stash pop -q",
		"git clean -fdx && git gc -q && git fsck --no-dangling && git fetch --prune && git status -sb",
	],
	shows: [/set up to track 'origin\/trunk'/, /Submodule path 'part': checked out/, /Removing build\//],
});
