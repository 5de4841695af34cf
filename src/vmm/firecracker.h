/* What bench/ needs to start the same guest under Firecracker alone. */
#pragma once

#include "vmm/vmm.h"

#include <jansson.h>

/* The requests that describe a guest to boot, as an object from each path to the body that is put there. */
json_t *firecracker_configuration(const VmmShape *shape);
