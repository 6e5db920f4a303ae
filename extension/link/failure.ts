/** The error with which a call fails. Code branches on its `kind`, never on its message. */

import type { FailureKind } from "../generated.ts";

export class Failure extends Error {
	readonly kind: FailureKind;

	/** `message` is the whole text that the model sees. */
	constructor(kind: FailureKind, message: string) {
		super(message);
		this.kind = kind;
	}

	/** The call never started, so it is safe to make again. */
	static notRun(reason: string, { onHost = false } = {}): Failure {
		return new Failure("notRun", `This call was not run${onHost ? " on the host" : ""}: ${reason}`);
	}

	/** The call may have run, in whole or in part. */
	static interrupted(cause: string): Failure {
		return new Failure(
			"interrupted",
			`This call was interrupted. ${cause}\nIt may have made changes, and it will not be run again.`,
		);
	}
}
