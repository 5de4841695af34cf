/* Who a call acts as, where it starts and what environment it has, given the sandbox's defaults.
 * Safe from any thread. */
#pragma once

#include "passwd.h"
#include "wire/guest.h"

bool account_set_defaults(const GuestStart *start, Error *error);

/* "" is the sandbox's default user. Sees every change to /etc/passwd and /etc/group. */
bool account_find(const char *spec, User *user, Error *error);
AccountName account_user_name(uid_t uid);
AccountName account_group_name(gid_t gid);
/* As path_resolve(), and "" is the sandbox's directory, else the user's home, else "/" if that is missing. */
bool account_resolve(const User *user, const char *path, char *resolved, Error *error);
/* A command's environment, as one allocation for free(), or NULL. */
char **account_environment(const User *user, bool terminal, StringList overrides, Error *error);
