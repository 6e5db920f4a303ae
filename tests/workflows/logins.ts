// Package managers at a registry that insists on a token, each set up as docs/secrets.md says.
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { type World, writeFiles } from "../support/index.ts";
import { type Plan, SECRET, type Workflow } from "./compare.ts";
import * as languages from "./languages.ts";
import type { Site } from "./site.ts";

const PLACEHOLDER = "pi-sbx-secret-TOKEN-placeholder";
const withPlaceholder = (url: string) => url.replace("://", `://me:${PLACEHOLDER}@`);

/** A workflow with what the user changes in it. No login is lost then, so there is no notice. */
const changed =
	(plan: Plan, change: (workflow: Workflow, site: Site, world: World) => Partial<Workflow>): Plan =>
	async (world, site) => {
		const workflow = await plan(world, site);
		return { ...workflow, notice: undefined, cached: undefined, ...change(workflow, site, world) };
	};

/** The home folder, with one text of its files replaced. */
const edited = ({ home }: Workflow, from: string, to: string) =>
	Object.fromEntries(Object.entries(home).map(([name, text]) => [name, String(text).replaceAll(from, to)]));

/** The settings take the token from the variable `TOKEN`. */
const byReference = (plan: Plan, prefix = "") =>
	changed(plan, (workflow) => ({
		secret: { name: "TOKEN" },
		home: edited(workflow, SECRET, `\${${prefix}TOKEN}`),
	}));

export const pnpm = byReference(languages.pnpm);

export const yarn = changed(byReference(languages.yarn), (workflow) => ({
	home: edited(workflow, "npmAuthToken", "npmAlwaysAuth: true\nnpmAuthToken"),
}));

export const maven = changed(byReference(languages.maven, "env."), (workflow, _, world) => ({
	home: edited(workflow, "<id>releases</id>", "<id>company</id>"),
	// The user's own trust store lacks the session's authority. The JDK's has it, and those of SSL_CERT_FILE.
	secret: { name: "TOKEN", set: { MAVEN_OPTS: "-Xmx256m" } },
	env: { ...workflow.env, SSL_CERT_FILE: join(world.home, "certs/ca.pem") },
	steps: ["mvn validate"],
	shows: [/Downloaded from company/, /Building hello from Maven/],
}));

export const cargo = changed(languages.cargo, (workflow, site) => {
	const config = JSON.parse(readFileSync(join(site.folder, "cargo/config.json"), "utf8"));
	writeFiles(site.folder, { "cargo/config.json": JSON.stringify({ ...config, "auth-required": true }) });
	return {
		secret: { name: "CARGO_REGISTRIES_COMPANY_TOKEN" },
		home: edited(workflow, `token = "${SECRET}"`, 'credential-provider = "cargo:token"'),
	};
});

export const uv = changed(languages.uv, (workflow) => ({
	secret: { name: "UV_INDEX_COMPANY_PASSWORD", set: { UV_INDEX_COMPANY_USERNAME: "me" } },
	env: { ...workflow.env, UV_INDEX_COMPANY_USERNAME: "me" },
	home: edited(workflow, `url = "https://me:${SECRET}@`, 'name = "company"\nurl = "https://'),
	// A known difference: see docs/differences.md.
	steps: workflow.steps.map((step) => step.replace("&& uvx", "&& env -u UV_LINK_MODE uvx")),
}));

export const pip = changed(languages.pip, (_, site) => ({
	secret: { name: "TOKEN", set: { PIP_INDEX_URL: withPlaceholder(`${site.url}/simple/`) } },
}));

export const go = changed(languages.go, (_, site) => ({
	secret: { name: "TOKEN", set: { GOPROXY: withPlaceholder(`${site.url}/go`) } },
}));
