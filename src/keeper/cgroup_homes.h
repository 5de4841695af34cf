/* Where on this host sandboxes' cgroups can be made, in either version. */
#pragma once

#include "base/error.h"

typedef enum {
    CGROUP_CPU,
    CGROUP_MEMORY,
    CGROUP_PIDS,
    CGROUP_CONTROLLER_COUNT,
} CgroupController;

extern const char *const cgroup_controller_names[];

typedef struct {
    char *dirs[CGROUP_CONTROLLER_COUNT]; /* NULL for a controller that cannot be had */
    bool is_v2;
    bool holds_us; /* in v2 a cgroup with children that are limited can hold no process, so we must leave */
} CgroupHomes;

/* `setting` is "auto", "off", or a cgroup's path within the hierarchy. Changes nothing on the host. Fails
 * with INVALID, or with PRECONDITION if a cgroup that was named cannot be used. */
CgroupHomes *cgroup_homes_find(const char *setting, GError **error);
void cgroup_homes_free(CgroupHomes *homes);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(CgroupHomes, cgroup_homes_free)

/* For a server, as it starts. Makes them ready for children, and gives up any controller that cannot be. */
void cgroup_homes_occupy(CgroupHomes *homes);

/* Writes one of a cgroup's files. False, with errno. */
bool cgroup_write(const char *dir, const char *file, const char *format, ...) G_GNUC_PRINTF(3, 4);
