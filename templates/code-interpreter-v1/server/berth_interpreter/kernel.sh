# shellcheck shell=bash
# Read by the shell of a bash context. It is interactive so that an interrupt or a syntax error ends only the
# cell. Its prompts go nowhere; 198 is the cells' standard error, and 199 leads to the server.
exec 198>&3 199>&0 3>&-
set +o history +o histexpand +o monitor
unset HISTFILE

__berth_begin() {
    __berth_running=1
    echo started >&199
}

__berth_end() {
    local status=$? text
    set +o errexit
    [[ -n ${__berth_running-} ]] || return
    __berth_running=
    if ((status != 0)); then
        text="the cell ended with status $status"
        echo "{\"type\": \"error\", \"name\": \"ExitStatus\", \"value\": \"$status\", \"traceback\": \"$text\"}" >&199
    fi
    echo "done" >&199
}

readonly PROMPT_COMMAND=__berth_end
