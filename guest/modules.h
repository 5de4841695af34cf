/* Kernel modules. Images rarely have modprobe, so the agent stands in for it. */
#pragma once

#include "util.h"

/* Loads the initramfs's modules in the order of their names, and deletes them. */
bool modules_load_early(Error *error);
/* Shows the modules in /lib/modules, makes the device nodes whose use loads one, and has the kernel send its
 * requests to this program. */
bool modules_serve(Error *error);
/* Loads what a name or an alias stands for, with all that it needs. */
bool modules_load(const char *name);
