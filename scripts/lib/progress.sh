# shellcheck shell=bash
# A progress bar in place of Cargo's line for each crate.

# with_progress COMMAND...
with_progress() {
	CARGO_TERM_COLOR=never CARGO_TERM_PROGRESS_WHEN=always CARGO_TERM_PROGRESS_WIDTH=80 "$@" 2>&1 | draw_progress >&2
}

# Cargo's own bar ends in a carriage return, so its counts come at the start of the next line. Off a
# terminal, each step of the bar is a line, which the extension shows in the footer.
draw_progress() {
	local line step shown=-1 start='' end='\n' clear='' full='####################' empty='....................'
	local counts='.*Building \[[ =>]*\] +([0-9]+)/([0-9]+)' routine='^ +(Compiling|Download(ing|ed)|Updating|Finished) '
	[ ! -t 1 ] || start='\r' end=' (the last steps take longest)' clear='\r\033[K'
	while IFS= read -r line; do
		if [[ $line =~ $counts ]]; then
			step=$((BASH_REMATCH[1] * 20 / BASH_REMATCH[2]))
			[ $step = $shown ] || printf '%b[%s%s] %d%%%b' "$start" "${full:0:step}" "${empty:step}" $((step * 5)) "$end"
			shown=$step
		fi
		line=${line##*$'\r'}
		line=${line//$'\033[K'/}
		[[ $line =~ $routine ]] || printf '%b%s\n' "$clear" "$line"
	done
	printf '%b' "$clear"
}
