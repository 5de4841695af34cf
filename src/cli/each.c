#include "cli/each.h"

#include "base/text.h"
#include "cli/cli.h"

#include <stdio.h>

int each_operand(const char *data_dir, char *const *references, bool missing_ok, EachFunc *act,
                 const void *data, GError **error)
{
    g_autoptr(Remote) remote = remote_open(data_dir, REMOTE_ANY, ctx_background(), error);
    return remote ? each_operand_on(remote, references, missing_ok, act, data) : CLI_FAILED;
}

int each_operand_on(Remote *remote, char *const *references, bool missing_ok, EachFunc *act, const void *data)
{
    int status = 0;
    for (char *const *reference = references; *reference; reference++) {
        g_autoptr(GError) refused = NULL;
        if (act(remote, *reference, data, &refused)) {
            g_autofree char *printable = text_printable(*reference);
            puts(printable);
        } else if (!missing_ok || !error_is(refused, BERTH_ERROR_NOT_FOUND)) {
            cli_say("%s", refused->message);
            status = 1;
        }
    }
    return status;
}
