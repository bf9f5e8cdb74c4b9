# The processes of a replay that outlive one command: lasting shells, and jobs in the background.
# It runs in the task's container as the agent's user. Its arguments are a function and that function's arguments.
# Each process has a folder beside this file. The host writes the next script to `script` in that folder.

# Keeps the latest output of a process, which must never block on a full pipe.
keep_output() {
    trap '' INT XFSZ
    ulimit -f 256
    until cat >> "$1/output" 2> /dev/null; do
        : > "$1/output" || exit
        sleep 0.01
    done
}

print_output() {
    tail -c 8000 "$1/output" 2> /dev/null && : > "$1/output"
}

is_running() {
    [[ -s $1/group && ! -e $1/ended ]] && kill -0 "$(< "$1/group")" 2> /dev/null
}

# With job control, a background process leads a process group and does not ignore SIGINT.
start_job() {
    set -m
    {
        bash "$1/script" > >(keep_output "$1") 2>&1
        : > "$1/ended"
    } < /dev/null > /dev/null 2>&1 &
    echo $! > "$1/group"
}

await_job() {
    while is_running "$1"; do sleep 0.1; done
    print_output "$1"
}

# Ends a job or a shell, with the processes that it started.
stop() {
    kill -KILL -- "-$(< "$1/group")"
    : > "$1/ended"
}

# The shell is interactive, as the agent's was: it reads .bashrc, and survives an error or an interrupt.
# It reads lines from the pipe `requests`, and answers on descriptor 218.
# Descriptor 217 stands for the terminal. It holds one line, which is gone once a command has read its input.
start_shell() {
    cd -- "$3" || exit
    unset OLDPWD
    rm -f "$1"/{requests,replies,ended}
    mkfifo "$1/requests" "$1/replies" && : > "$1/terminal" || exit
    set -m
    {
        trap : INT
        HISTFILE=/dev/null bash --noediting ${2:+--login} -i +H > >(keep_output "$1") 2>&1
        : > "$1/ended"
        if read -r -u 217; then echo exited; else echo read_input; fi >&218
    } <> "$1/requests" 217< "$1/terminal" 218<> "$1/replies" > /dev/null 2>&1 &
    echo $! > "$1/group"
    set +m
}

# The last line that it prints is finished, exited or read_input. $2 is set for a command that was typed.
# $3 is the folder in which a new shell starts.
run_in_shell() {
    is_running "$1" || start_shell "$@"
    exec 3<> "$1/requests" 4<> "$1/replies"
    echo >> "$1/terminal"
    if [[ $2 ]]; then
        echo "builtin source $1/script <&217" >&3
    else
        echo "builtin source $1/script < /dev/null" >&3
    fi
    echo 'if builtin read -r -u 217 _; then builtin echo finished; else builtin echo read_input; fi >&218' >&3
    until read -r -t 0.5 -u 4; do
        if ! is_running "$1"; then
            read -r -t 0.5 -u 4 || REPLY=exited
            break
        fi
    done
    print_output "$1"
    printf '\n%s' "$REPLY"
}

# Presses Ctrl-C. A shell that does not come back is ended.
interrupt_shell() {
    exec 4<> "$1/replies"
    kill -INT -- "-$(< "$1/group")"
    read -r -t 3 -u 4 || stop "$1"
}

"$@"
