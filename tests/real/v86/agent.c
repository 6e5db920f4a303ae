// Runs the host's commands in the v86 guest, and carries all their streams over one terminal. As process 1
// it also reaps orphans. link.ts is the other end, and describes the frames.
#define _GNU_SOURCE
#include <err.h>
#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/signalfd.h>
#include <sys/wait.h>
#include <termios.h>
#include <unistd.h>

enum { STDIN, STDOUT, STDERR, START, KILL, RELEASE, EXIT };
enum { SLOTS = 32 };

struct header {
	uint32_t id, kind, length;
};

// A slot with the id 0 is free. A pipe is watched only while the host waits for it.
static struct child {
	uint32_t id;
	pid_t pid;
	int pipes[3], is_awaited[3];
	char *input;
	size_t input_length, input_written;
} children[SLOTS];

static int host;

static void receive(void *bytes, size_t length) {
	for (ssize_t count; length > 0; bytes += count, length -= count)
		if ((count = read(host, bytes, length)) <= 0) err(1, "read");
}

static void send_bytes(const void *bytes, size_t length) {
	for (ssize_t count; length > 0; bytes += count, length -= count)
		if ((count = write(host, bytes, length)) <= 0) err(1, "write");
}

static void send_frame(uint32_t id, uint32_t kind, const void *body, uint32_t length) {
	send_bytes(&(struct header){id, kind, length}, sizeof(struct header));
	send_bytes(body, length);
}

static void answer(uint32_t id, uint32_t kind, int error) {
	const char *text = error ? strerror(error) : "";
	send_frame(id, kind, text, strlen(text));
}

static struct child *find(uint32_t id) {
	for (struct child *child = children; child < children + SLOTS; child++)
		if (child->id == id) return child;
	return NULL;
}

static void close_pipe(struct child *child, int stream) {
	close(child->pipes[stream]);
	child->pipes[stream] = -1;
	child->is_awaited[stream] = 0;
}

static _Noreturn void become(uid_t user, char **words, int variables, int pipes[3][2]) {
	sigset_t none;
	sigemptyset(&none);
	sigprocmask(SIG_SETMASK, &none, NULL);
	setsid();
	for (int stream = 0; stream < 3; stream++) dup2(pipes[stream][stream != STDIN], stream);
	if (setgid(user) || setuid(user)) err(126, "setuid");
	clearenv();
	while (variables--) putenv(*words++);
	execvp(words[0], words);
	err(errno == ENOENT ? 127 : 126, "%s", words[0]);
}

// Returns an error's number, or 0.
static int start(uint32_t id, char *body, size_t length) {
	static char *words[2048];
	int count = 0, pipes[3][2];
	for (char *word = body; word < body + length; word += strlen(word) + 1) words[count++] = word;
	words[count] = NULL;
	uid_t user = atoi(words[0]);
	struct child *child = find(0);
	if (!child) return EAGAIN;
	if (chdir(words[1])) return errno;
	for (int stream = 0; stream < 3; stream++)
		if (pipe2(pipes[stream], O_CLOEXEC) || fchown(pipes[stream][0], user, user)) err(1, "pipe");

	*child = (struct child){.id = id, .pid = fork()};
	if (child->pid < 0) err(1, "fork");
	if (child->pid == 0) become(user, words + 3, atoi(words[2]), pipes);
	for (int stream = 0; stream < 3; stream++) {
		close(pipes[stream][stream != STDIN]);
		child->pipes[stream] = pipes[stream][stream == STDIN];
		fcntl(child->pipes[stream], F_SETFL, O_NONBLOCK);
	}
	return 0;
}

static void obey(void) {
	struct header header;
	receive(&header, sizeof header);
	char *body = malloc(header.length);
	receive(body, header.length);
	struct child *child = find(header.id);
	if (header.kind == START) {
		answer(header.id, START, start(header.id, body, header.length));
	} else if (header.kind == KILL) {
		// A new child may have no group yet.
		if (kill(-child->pid, SIGKILL) && getpgid(child->pid) == getpgrp()) kill(child->pid, SIGKILL);
	} else if (header.kind == RELEASE) {
		for (int stream = 0; stream < 3; stream++) close_pipe(child, stream);
		free(child->input);
		*child = (struct child){0};
	} else if (header.kind != STDIN) {
		child->is_awaited[header.kind] = 1;
	} else if (header.length == 0) {
		close_pipe(child, STDIN);
	} else {
		free(child->input);
		child->input = body;
		child->input_length = header.length;
		child->input_written = 0;
		child->is_awaited[STDIN] = 1;
		return;
	}
	free(body);
}

static void feed(struct child *child) {
	size_t rest = child->input_length - child->input_written;
	ssize_t count = write(child->pipes[STDIN], child->input + child->input_written, rest);
	if (count < 0 && errno == EAGAIN) return;
	if (count >= 0 && (child->input_written += count) < child->input_length) return;
	child->is_awaited[STDIN] = 0;
	answer(child->id, STDIN, count < 0 ? errno : 0);
}

static void drain(struct child *child, int stream) {
	static char bytes[65536];
	ssize_t count = read(child->pipes[stream], bytes, sizeof bytes);
	if (count < 0) return;
	child->is_awaited[stream] = 0;
	send_frame(child->id, stream, bytes, count);
}

static void reap(int exits) {
	int status;
	read(exits, &(struct signalfd_siginfo){0}, sizeof(struct signalfd_siginfo));
	for (pid_t pid; (pid = waitpid(-1, &status, WNOHANG)) > 0;) {
		uint8_t code = WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
		for (struct child *child = children; child < children + SLOTS; child++)
			if (child->pid == pid) send_frame(child->id, EXIT, &code, 1);
	}
}

int main(int argc, char **argv) {
	struct termios mode;
	if ((host = open(argv[1], O_RDWR | O_NOCTTY | O_CLOEXEC)) < 0) err(1, "%s", argv[1]);
	tcgetattr(host, &mode);
	cfmakeraw(&mode);
	tcsetattr(host, TCSANOW, &mode);
	// The kernel spares process 1 SIGPIPE.
	sigset_t signals;
	sigemptyset(&signals);
	sigaddset(&signals, SIGCHLD);
	sigprocmask(SIG_BLOCK, &signals, NULL);
	int exits = signalfd(-1, &signals, SFD_CLOEXEC);
	answer(0, START, 0);

	for (;;) {
		struct pollfd watched[2 + 3 * SLOTS] = {{host, POLLIN}, {exits, POLLIN}}, *pipes = watched + 2;
		for (int at = 0; at < 3 * SLOTS; at++) {
			struct child *child = &children[at / 3];
			pipes[at].fd = child->is_awaited[at % 3] ? child->pipes[at % 3] : -1;
			pipes[at].events = at % 3 == STDIN ? POLLOUT : POLLIN;
		}
		poll(watched, 2 + 3 * SLOTS, -1);
		for (int at = 0; at < 3 * SLOTS; at++) {
			if (!pipes[at].revents) continue;
			if (at % 3 == STDIN) feed(&children[at / 3]);
			else drain(&children[at / 3], at % 3);
		}
		if (watched[1].revents) reap(exits);
		if (watched[0].revents) obey();
	}
}
