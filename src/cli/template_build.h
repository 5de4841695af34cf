/* `berth template build`. */
#pragma once

#include "cli/cli.h"

extern const CliCommand cli_template_build;
