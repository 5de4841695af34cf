#include "core/failures.h"

#include "core/orgs.h"

#include <string.h>

int failure_public_size(const char *message)
{
    const char *output = strstr(message, FAILURE_OUTPUT_LEAD);
    return (int)(output ? (size_t)(output - message) : strlen(message));
}

static char *purpose_of(const Uuid *id)
{
    return g_strconcat("failure of ", id_format("", id).text, NULL);
}

/* A failure is recorded even when the core is closing, so this has a Ctx of its own. */
GBytes *failure_seal(Core *core, const Uuid *org, const Uuid *id, const char *message)
{
    Ctx ctx = ctx_with_timeout(ctx_background(), KEY_PROVIDER_TIMEOUT_MS);
    g_autofree char *purpose = purpose_of(id);
    return org_seal(core, &ctx, org, purpose, message, strlen(message), NULL);
}

char *failure_open(Core *core, const Ctx *ctx, const Uuid *org, const Uuid *id, GBytes *sealed)
{
    if (!sealed)
        return g_strdup(FAILURE_NOT_STORED);
    g_autofree char *purpose = purpose_of(id);
    g_autoptr(GError) error = NULL;
    g_autoptr(GBytes) plain = org_open(core, ctx, org, purpose, sealed, &error);
    return plain ? g_strndup(g_bytes_get_data(plain, NULL) ?: "", g_bytes_get_size(plain))
                 : g_strconcat("the cause cannot be read: ", error->message, NULL);
}
