/* A directory of this host as a tar archive. */
#pragma once

#include "base/stream.h"

/* Names are relative to the directory, which is itself ".". Symbolic links below it stay links, and what is
 * not a file, a directory or a link is left out with a warning. */
bool pack_tree(const char *directory, const Ctx *ctx, ByteSink archive, GError **error);
