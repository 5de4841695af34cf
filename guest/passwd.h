/* Finds users in the text of /etc/passwd and /etc/group, since a static program has no NSS. */
#pragma once

#include "util.h"

#define USER_MAX_GROUPS 256

typedef struct {
    uid_t uid;
    gid_t gid;
    size_t group_count;
    gid_t groups[USER_MAX_GROUPS];
    char name[256];
    char home[1024];
} User;

/* `spec` is a name or a uid, and may end in ":group" or ":gid", which then is the user's only group. "" is
 * root. As in Docker, a uid need not be listed, and then has the group 0 and the home "/"; nor need root be.
 * Malformed lines are skipped. Fails with EINVAL. */
bool user_find(const char *passwd, const char *group, const char *spec, User *user, Error *error);

typedef struct {
    char text[256];
} AccountName;

/* From the text of either file. An id that it lacks is given as a number. */
AccountName name_of_id(const char *database, uint32_t id);
