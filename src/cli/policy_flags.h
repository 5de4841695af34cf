/* The options that say what a sandbox may reach: --allow, --deny, --credential and --policy. */
#pragma once

#include "base/cleanup.h"
#include "gateway/policy.h"

typedef struct {
    char **allow, **deny, **credentials;
    char *file;
} PolicyFlags;

/* A table for cli_parse_tables(); free it with g_free(). */
GOptionEntry *policy_flags_options(PolicyFlags *flags);
bool policy_flags_given(const PolicyFlags *flags);
/* Sets the request's `network_policy`, if any of them was given. */
bool policy_flags_apply(const PolicyFlags *flags, json_t *request, GError **error);
void policy_flags_clear(PolicyFlags *flags);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(PolicyFlags, policy_flags_clear)

/* The two steps of policy_flags_apply(). The first gives the file's, or one that lets nothing out. */
Policy *policy_flags_read_file(const PolicyFlags *flags, GError **error);
bool policy_flags_add(const PolicyFlags *flags, Policy *policy, GError **error);

/* A credential's scope as --credential takes it: "GET,HEAD example.com:8443/v1". */
char *credential_scope_format(const Credential *credential);
/* Says the warnings of an answer that has any. */
void policy_say_warnings(const json_t *answer);
