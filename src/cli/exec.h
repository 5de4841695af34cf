/* The options and operands of the commands that take "SANDBOX COMMAND [ARG...]". */
#pragma once

#include "cli/cli.h"
#include "cli/flags.h"
#include "cli/relay.h"

typedef struct {
    EnvFlags env;
    CommandFlags command;
    RelayMode mode;
    char *data_dir;
} ExecFlags;

/* As cli_parse(). `takes_mode` allows -i, -t and --json. */
bool exec_flags_parse(CliCall *call, ExecFlags *flags, bool takes_mode, GError **error);
void exec_flags_clear(ExecFlags *flags);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(ExecFlags, exec_flags_clear)

/* The operands after the first, of which there must be one, without a leading "--". */
char *const *exec_find_command(const CliCall *call, GError **error);
/* Sets the mode for a login shell, and returns its command. */
char *const *exec_choose_shell(ExecFlags *flags);
