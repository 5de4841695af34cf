/* What a Credential may say, and how its values are filled in. */
#pragma once

#include "gateway/policy.h"
#include "wire/codec.h"

#define SECRET_NAME_MAX_BYTES 128
#define CREDENTIAL_PATH_MAX_BYTES 2048
#define CREDENTIAL_METHODS_MAX 32
#define CREDENTIAL_BASIC "Basic "

/* Adds each secret that its values name to `secret_names`, a GPtrArray that frees with g_free(), unless it is
 * there already or the array is NULL. Fails with INVALID, whose error_field() is `field` followed by ".host",
 * ".port", ".path_prefix", ".methods" or ".headers.NAME". No message holds a header's value. */
bool credential_check(const Credential *credential, const char *field, GPtrArray *secret_names,
                      GError **error);

/* Letters, digits, "_", "-" and ".". Fails with INVALID. */
bool secret_name_check(const char *name, GError **error);
/* Whether it can go into a header. Fails with INVALID, or TOO_LARGE over POLICY_VALUE_MAX_BYTES. */
bool secret_value_check(const char *value, size_t size, GError **error);
/* The value of NAME in a list of NAME=value, or NULL. */
const char *secret_find(StringList secrets, const char *name);

bool credential_names_secret(const char *value);
/* A checked value as it is sent, to be freed with wipe_and_free(). Fails with NOT_FOUND, naming the secret
 * that `secrets` lacks, or as secret_value_check() does. */
char *credential_render(const char *value, StringList secrets, GError **error);
