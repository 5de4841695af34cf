#include "core/access.h"

#include "base/text.h"
#include "core/internal.h"
#include "core/orgs.h"
#include "core/sandbox.h"

static DigestText derive(const Key *key, const char *kind, const Uuid *sandbox)
{
    IdText text = id_format(kind, sandbox);
    Digest digest = crypto_hmac(key, text.text, strlen(text.text));
    memcpy(digest.bytes, sandbox->bytes, sizeof sandbox->bytes);
    return digest_format(&digest);
}

Uuid access_token_sandbox(const char *token)
{
    Digest digest;
    Uuid sandbox = { 0 };
    if (hex_decode(token, &digest, sizeof digest))
        memcpy(sandbox.bytes, digest.bytes, sizeof sandbox.bytes);
    return sandbox;
}

bool access_of_row(Core *core, const Ctx *ctx, const SandboxRow *row, Access *access, GError **error)
{
    g_auto(Key) key = { 0 };
    if (!org_derive_key(core, ctx, &row->org, "sandbox tokens", &key, error))
        return false;
    *access = (Access){
        .caller.org = row->org,
        .sandbox = row->id,
        .token = derive(&key, "access ", &row->id),
        .traffic_token = derive(&key, "traffic ", &row->id),
        .takes_calls = !row->held && row->state != SANDBOX_FAILED && row->state != SANDBOX_DELETING,
        .terms = row->terms,
    };
    g_strlcpy(access->template_name, row->template_name, sizeof access->template_name);
    return true;
}

bool access_find(Core *core, const Ctx *ctx, const Uuid *id, Access *access, GError **error)
{
    g_autoptr(Sandbox) sandbox = sandboxes_find(core->sandboxes, NULL, id, error);
    g_autoptr(SandboxRow) row = sandbox ? sandbox_row(sandbox) : NULL;
    return row && access_of_row(core, ctx, row, access, error);
}

bool access_search(Core *core, const Ctx *ctx, bool (*matches)(void *data, const Access *access), void *data,
                   Access *access)
{
    g_autoptr(GPtrArray) all = sandboxes_all(core->sandboxes);
    for (guint i = 0; i < all->len && ctx_check(ctx, NULL); i++) {
        g_autoptr(SandboxRow) row = sandbox_row(all->pdata[i]);
        if (access_of_row(core, ctx, row, access, NULL) && matches(data, access))
            return true;
    }
    return false;
}
