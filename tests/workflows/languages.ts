// Package managers and toolchains, each with a private registry and a token in the user's settings.
import { join } from "node:path";
import { installed } from "../support/host.ts";
import { writeFiles } from "../support/index.ts";
import { type Plan, SECRET } from "./compare.ts";
import {
	archive,
	publishToCargo,
	publishToGo,
	publishToMaven,
	publishToNpm,
	publishToPypi,
} from "./packages.ts";

const bin = (name: string, folder = "bin") => join(installed(name), folder);
const withLogin = (url: string) => url.replace("://", `://me:${SECRET}@`);
const PACKAGE = {
	"package.json": JSON.stringify({ name: "app", version: "1.0.0", scripts: { start: "greet" } }),
};

const npmrc = (registry: string) => `; The company's registry
registry=${registry}
${registry.slice("https:".length)}:_authToken=${SECRET}
ignore-scripts=true
save-exact = true
audit=false
fund=false
update-notifier=false
`;

export const shell: Plan = async (world, site) => {
	writeFiles(site.folder, { page: "a page\n" });
	return {
		env: {
			CURL_CA_BUNDLE: join(world.home, "certs/ca.pem"),
			NODE_EXTRA_CA_CERTS: join(world.home, "certs/ca.pem"),
			LC_TIME: "C",
		},
		steps: [
			"set -u; echo $USER $LOGNAME $SHELL $TERM $LANG $LC_TIME; whoami; date -d @0",
			"nproc; getconf _NPROCESSORS_ONLN; cat /sys/devices/system/cpu/online",
			"node -p '[os.availableParallelism(), process.constrainedMemory(), os.cpus().length]'",
			`curl -fsS ${site.url}/page`,
			`node -e 'fetch("${site.url}/page").then((it) => it.text()).then(console.log)'`,
		],
		shows: [
			/^me me \/bin\/bash xterm-256color C.UTF-8 C\nme\nThu Jan {2}1 12:00:00 NZST 1970$/m,
			/a page\na page/,
		],
	};
};

export const npm: Plan = async (world, site) => ({
	home: { ".npmrc": npmrc(await publishToNpm(world, site)) },
	env: { NODE_EXTRA_CA_CERTS: join(world.home, "certs/ca.pem") },
	project: PACKAGE,
	steps: ["npm install greet && cat package.json && ls node_modules/greet", "npm ci && npm start"],
	shows: [/"greet":"1.0.0"/, /}index.js\npackage.json\n\n/, /hello from npm/],
	notice: /~\/\.npmrc: \/\/packages\.test:\d+\/npm\/:_authToken, so a server/,
	cached: [".npm/_cacache/index-v5"],
});

export const pnpm: Plan = async (world, site) => ({
	home: { ".npmrc": `${npmrc(await publishToNpm(world, site))}cafile=${world.home}/certs/ca.pem\n` },
	path: [bin("pnpm-10", "node_modules/.bin")],
	project: PACKAGE,
	// The sandbox then meets a node_modules that names the host's store.
	before: ["pnpm add greet && pnpm remove greet && rm -r ~/.local/share/pnpm/store/* ~/.cache/pnpm"],
	steps: ["pnpm add --reporter=silent greet && cat package.json && pnpm start && pnpm store path"],
	shows: [/"greet":"1.0.0"/, /hello from npm/],
	unstable: /^node_modules\/\.(modules\.yaml|pnpm-workspace-state.*)$/,
	notice: /_authToken/,
	cached: [".local/share/pnpm/store/v10/files"],
});

export const yarn: Plan = async (world, site) => ({
	home: {
		".yarnrc.yml": `npmRegistryServer: "${await publishToNpm(world, site)}"
npmAuthToken: ${SECRET}
httpsCaFilePath: certs/ca.pem
enableScripts: false
enableTelemetry: false
nodeLinker: node-modules
`,
	},
	path: [bin("yarn-4", "node_modules/.bin")],
	project: PACKAGE,
	steps: ["yarn add greet && yarn start && ls node_modules/greet"],
	shows: [/hello from npm\nindex.js\npackage.json$/],
	unstable: /^\.yarn\/install-state/,
	notice: /npmAuthToken/,
	cached: [".yarn/berry/cache/greet-*"],
});

export const node22: Plan = async (world, site) => {
	writeFiles(site.folder, { page: "a page" });
	return {
		path: [bin("nodejs-22")],
		env: { NODE_EXTRA_CA_CERTS: join(world.home, "certs/ca.pem") },
		steps: [
			"node --version && node -e 'console.log(1)'",
			`node -e 'fetch("${site.url}/page").then((it) => it.text()).then(console.log)'`,
			`node -e 'process.emitWarning("its own")' 2>&1 | grep -o "Warning.*"`,
		],
		shows: [/^v22\.(2[1-9]|[3-9]\d).*\n1\na page\nWarning: its own$/],
	};
};

export const pip: Plan = async (world, site) => ({
	home: {
		".config/pip/pip.conf": `[global]
index-url = ${withLogin(await publishToPypi(world, site))}
cert = ${world.home}/certs/ca.pem
disable-pip-version-check = true

[install]
no-compile = false
`,
	},
	project: { "requirements.txt": "greet\n" },
	before: ["python3 -m venv .venv"],
	steps: [".venv/bin/pip install -qr requirements.txt && .venv/bin/greet && .venv/bin/pip freeze"],
	shows: [/hello from PyPI\ngreet==1.0/],
	unstable: /__pycache__$/,
	notice: /pip\.conf: the login in index-url/,
});

export const uv: Plan = async (world, site) => ({
	home: {
		".config/uv/uv.toml": `python-downloads = "never"\n\n[[index]]\nurl = "${withLogin(await publishToPypi(world, site))}"\ndefault = true\n`,
	},
	env: { SSL_CERT_FILE: join(world.home, "certs/ca.pem") },
	project: { "pyproject.toml": '[project]\nname = "app"\nversion = "1.0"\nrequires-python = ">=3.8"\n' },
	before: ["uv tool install greet && uv venv && uv cache clean"],
	steps: ["uv add greet && uv run greet", "greet && uvx greet && uv tool list", "uvx --isolated greet"],
	shows: [/\+ greet==1.0\nhello from PyPI/, /greet v1.0/],
	unstable: /(__pycache__|uv_cache.json|RECORD)$/,
	notice: /uv\.toml: the login in index\.url/,
	cached: [".cache/uv/wheels-*"],
});

export const cargo: Plan = async (world, site) => ({
	home: {
		".cargo/config.toml": `[source.crates-io]
replace-with = "company"

[registries.company]
index = "${await publishToCargo(world, site)}"
token = "${SECRET}"

[http]
cainfo = "certs/ca.pem"

[build]
rustflags = ["--cfg", "mine", "-A", "unexpected_cfgs"]

[alias]
go = "run --quiet"
`,
	},
	project: {
		"Cargo.toml": '[package]\nname = "app"\nedition = "2021"\n\n[dependencies]\ngreet = "1"\n',
		"src/main.rs":
			'fn main() {\n    println!("{} {} {:?}", greet::TEXT, cfg!(mine), std::thread::available_parallelism());\n}\n',
	},
	steps: ["cargo fetch", "cargo go"],
	shows: [/Downloaded greet v1.0.0/, /hello from Cargo true Ok/],
	unstable: /^target$/,
	notice: /registries\.company\.token/,
	cached: [".cargo/registry/cache/*/greet-1.0.0.crate"],
});

export const go: Plan = async (world, site) => ({
	path: [bin("go")],
	env: { SSL_CERT_FILE: join(world.home, "certs/ca.pem") },
	project: {
		"go.mod": "module app\n\ngo 1.21\n",
		"main.go":
			'package main\n\nimport (\n\t"runtime"\n\n\t"example.test/greet"\n)\n\nfunc main() { println(greet.Text, runtime.GOMAXPROCS(0)) }\n',
	},
	before: [
		`go env -w GOPROXY=${withLogin(await publishToGo(world, site))} GOSUMDB=off GOTOOLCHAIN=local CGO_ENABLED=0 GOFLAGS=-trimpath`,
	],
	steps: ["go mod tidy && go run . && go env GOFLAGS GOMODCACHE"],
	shows: [/downloading example.test\/greet v1.0.0/, /hello from Go \d+\n-trimpath/],
	notice: /go\/env: the login in GOPROXY/,
	cached: ["go/pkg/mod/example.test/greet@v1.0.0"],
});

const TRUST_STORE =
	"keytool -importcert -noprompt -file ~/certs/ca.pem -keystore ~/certs/java.p12 -storepass changeit";
const trusting = (home: string) =>
	`-Djavax.net.ssl.trustStore=${home}/certs/java.p12 -Djavax.net.ssl.trustStorePassword=changeit`;

export const maven: Plan = async (world, site) => {
	const url = await publishToMaven(world, site);
	const settings = `<?xml version="1.0" encoding="UTF-8"?>
<settings xmlns="http://maven.apache.org/SETTINGS/1.0.0">
  <!-- The old password was ${SECRET}. -->
  <interactiveMode>false</interactiveMode>
  <servers><server><id>releases</id><username>me</username><password>${SECRET}</password></server></servers>
  <mirrors><mirror><id>company</id><mirrorOf>*</mirrorOf><url>${url}</url></mirror></mirrors>
</settings>`;
	return {
		home: { ".m2/settings.xml": settings },
		path: [bin("maven-3.9", "lib/jvm/bin"), bin("maven-3.9")],
		env: { MAVEN_OPTS: `-Xmx256m ${trusting(world.home)}` },
		project: {
			"own.xml": settings.replaceAll(SECRET, "none"),
			"pom.xml": `<project><modelVersion>4.0.0</modelVersion><parent><groupId>test</groupId><artifactId>parent</artifactId><version>1.0</version><relativePath/></parent><artifactId>app</artifactId><name>\${greeting}</name></project>`,
			"Get.java": `public class Get {
	public static void main(String[] words) throws Exception {
		var uri = java.net.URI.create(words[0]);
		System.out.println(new String(uri.toURL().openStream().readAllBytes()).length());
		var request = java.net.http.HttpRequest.newBuilder(uri).build();
		System.out.println(java.net.http.HttpClient.newHttpClient().send(request, java.net.http.HttpResponse.BodyHandlers.discarding()).statusCode());
		System.out.println(Runtime.getRuntime().availableProcessors() + " " + Runtime.getRuntime().maxMemory());
	}
}`,
		},
		before: [TRUST_STORE],
		steps: [
			`java ${trusting(world.home)} Get.java ${url}/test/greet/1.0/greet-1.0.pom.sha1`,
			"rm -rf ~/.m2/repository/test; mvn --settings own.xml validate",
			"rm -rf ~/.m2/repository/test; mvn validate",
		],
		shows: [/^40\n200\n/, /Downloaded from company/, /Building hello from Maven/],
		notice: /settings\.xml: servers\.server\.password/,
		cached: [".m2/repository/test/parent/1.0/parent-1.0.pom"],
	};
};

export const gradle: Plan = async (world, site) => ({
	home: {
		".gradle/gradle.properties": `org.gradle.daemon=false
org.gradle.welcome=never
org.gradle.jvmargs=-Xmx400m ${trusting(world.home)}
nexusPassword=${SECRET}
`,
	},
	path: [bin("gradle", "lib/jvm/bin"), bin("gradle")],
	project: {
		"settings.gradle": "rootProject.name = 'app'\n",
		"build.gradle": `plugins { id 'application' }
repositories { maven { url = '${await publishToMaven(world, site)}' } }
dependencies { implementation 'test:greet:1.0' }
application { mainClass = 'Main' }
`,
		"src/main/java/Main.java":
			'public class Main { public static void main(String[] words) throws Exception { Main.class.getResourceAsStream("/greeting.txt").transferTo(System.out); } }',
	},
	before: [TRUST_STORE],
	steps: ["gradle --quiet run"],
	shows: [/^hello from Maven$/],
	unstable: /^(\.gradle|build\/(tmp|reports))$/,
	notice: /gradle\.properties: nexusPassword/,
	cached: [".gradle/caches/modules-2/files-2.1/test/greet"],
});

export const mise: Plan = async (world, site) => {
	for (const version of ["1.0", "2.0"]) {
		const files = { "greet/bin/greet": `#!/bin/sh\necho hello from mise ${version} $GREETED\n` };
		writeFiles(site.folder, { [`greet-${version}.tar.gz`]: await archive(world, "tar", files) });
	}
	const tool = (version: string) =>
		`[tools]\n"http:greet" = { version = "${version}", url = "${site.url}/greet-${version}.tar.gz" }\n`;
	return {
		home: {
			".config/mise/config.toml": `${tool("1.0")}\n[settings]\nuse_versions_host = false\n\n[env]\nAPI_TOKEN = "${SECRET}"\n`,
		},
		path: [join(world.home, ".local/share/mise/shims"), bin("mise")],
		env: { SSL_CERT_FILE: join(world.home, "certs/ca.pem") },
		project: { "mise.toml": `${tool("2.0")}\n[env]\nGREETED = "you"\n\n[tasks.hello]\nrun = "greet"\n` },
		before: ["(cd && mise install) && mise trust && mise install"],
		steps: [
			"greet && (cd && greet)",
			"mise exec -- greet && mise run hello",
			"mise install && mise ls --current",
		],
		shows: [/^hello from mise 2.0 you\nhello from mise 1.0\n/],
		notice: /mise\/config\.toml: \[env\]/,
	};
};
