#include "cli/remote_snapshot.h"

#include "base/uuid.h"
#include "cli/remote_lookup.h"
#include "cli/remote_sandbox.h"

static const LookupKind snapshot_kind = { "snapshot", "snapshots", ID_SNAPSHOT, "label",
                                          "berth snapshot ls" };

json_t *remote_snapshot_list(Remote *remote, const Ctx *ctx, const char *sandbox_id, GError **error)
{
    g_autofree char *target =
        sandbox_id ? g_strdup_printf("/v1/sandboxes/%s/snapshots", sandbox_id) : g_strdup("/v1/snapshots");
    return lookup_list(remote, ctx, target, error);
}

static char *resolve_among(Remote *remote, const Ctx *ctx, const char *sandbox_id, const char *reference,
                           GError **error)
{
    g_autoptr(json_t) snapshots = remote_snapshot_list(remote, ctx, sandbox_id, error);
    return snapshots ? lookup_one(&snapshot_kind, snapshots, reference, error) : NULL;
}

char *remote_snapshot_resolve(Remote *remote, const Ctx *ctx, const char *sandbox_id, const char *reference,
                              GError **error)
{
    g_autoptr(GError) cause = NULL;
    char *id =
        lookup_whole_id(ID_SNAPSHOT, reference) ?: resolve_among(remote, ctx, sandbox_id, reference, &cause);
    if (sandbox_id && error_is(cause, BERTH_ERROR_NOT_FOUND))
        return resolve_among(remote, ctx, NULL, reference, error);
    if (!id)
        fail_with(error, cause);
    return id;
}

bool remote_snapshot_resolve_in(Remote *remote, const Ctx *ctx, json_t *request, GError **error)
{
    if (!json_object_get(request, "snapshot"))
        return true;
    g_autofree char *id = remote_snapshot_resolve(remote, ctx, NULL, json_text(request, "snapshot"), error);
    return id && json_object_set_new(request, "snapshot", json_string(id)) == 0;
}

char *remote_snapshot_take(Remote *remote, const Ctx *ctx, const char *sandbox_id, const json_t *request,
                           GError **error)
{
    g_autoptr(json_t) result = remote_sandbox_act(remote, ctx, sandbox_id, "checkpoint", request, error);
    return result ? lookup_take_id(result, "snapshot_id", ID_SNAPSHOT, error) : NULL;
}

bool remote_snapshot_delete(Remote *remote, const Ctx *ctx, const char *id, GError **error)
{
    g_autofree char *target = g_strconcat("/v1/snapshots/", id, NULL);
    g_autoptr(json_t) answer = remote_call(remote, ctx, "DELETE", target, NULL, error);
    return answer;
}
