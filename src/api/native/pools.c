/* The operator's routes for warm pools. */
#include "api/native/routes.h"
#include "api/native/sandbox_json.h"
#include "api/native/values.h"
#include "core/pool.h"
#include "core/template_names.h"
#include "core/tenants.h"

static bool list_pools(Request *request, GError **error)
{
    g_autoptr(GPtrArray) pools = pools_describe(request->core);
    json_t *data = json_array();
    for (guint i = 0; i < pools->len; i++) {
        const PoolState *pool = pools->pdata[i];
        const Manifest *manifest = pool->base->manifest;
        IdText org = id_format(ID_ORG, &pool->base->org);
        g_autofree TenantRow *owner =
            tenant_find(request->core, request->ctx, &request->caller, org.text, NULL);
        json_array_append_new(data, json_pack("{ss so so so si si}",                                  //
                                              "organization", owner ? owner->name : org.text,         //
                                              "template", json_lossy_string(manifest->template_name), //
                                              "digest", json_lossy_string(manifest->template_digest), //
                                              "resources", resources_json(&manifest->resources),      //
                                              "ready", (int)pool->ready, "wanted", (int)pool->wanted));
    }
    return request_reply(request, 200, json_pack("{so sn}", "data", data, "next_cursor"));
}

static bool put_pool(Request *request, GError **error)
{
    int64_t size = POOL_SIZE_AUTOMATIC;
    if (!field_find(request->body, "pool_size"))
        return field_require(request->body, "pool_size", error);
    return field_int(request->body, "pool_size", 0, UINT32_MAX, &size, error) &&
           template_set_pool_size(request->core, request->ctx, &(Caller){ .org = request->organization.id },
                                  http_match_param(request->match, "template"), size, error) &&
           request_reply(request, 200, ok_json());
}

const Route pool_routes[] = {
    { "GET", "/admin/pools", list_pools, ROLE_OPERATOR },
    { "PUT", "/admin/organizations/{organization}/pools/{template}", put_pool, ROLE_OPERATOR },
    { 0 },
};
