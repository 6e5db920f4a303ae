export const TOOL_NAMES = ["bash", "read", "write", "edit", "grep", "find", "ls"] as const;

export type ToolName = (typeof TOOL_NAMES)[number];

export function isRouted(name: string): name is ToolName {
	return (TOOL_NAMES as readonly string[]).includes(name);
}
