/* Commands that do the same to each of their operands, as `berth rm` does. */
#pragma once

#include "cli/remote.h"

typedef bool EachFunc(Remote *remote, const char *reference, const void *data, GError **error);

/* Prints each reference that succeeds, and says why each other failed, unless that was NOT_FOUND and
 * `missing_ok`. Returns the exit status. */
int each_operand_on(Remote *remote, char *const *references, bool missing_ok, EachFunc *act,
                    const void *data);
/* The same on the server of this data directory, which may be NULL. Gives CLI_FAILED if there is none. */
int each_operand(const char *data_dir, char *const *references, bool missing_ok, EachFunc *act,
                 const void *data, GError **error);
