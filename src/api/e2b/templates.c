/* Finding, tagging and deleting templates. */
#include "api/e2b/envd_call.h"
#include "api/e2b/reference.h"
#include "api/e2b/snapshots.h"
#include "api/native/build_fields.h"
#include "core/snapshots.h"
#include "core/template_names.h"

#include <string.h>

static TemplateRow *find(const E2bCall *call, GError **error)
{
    g_auto(E2bReference) reference = { 0 };
    e2b_reference_parse(http_match_param(call->match, "templateID"), &reference);
    return template_get(call->core, call->ctx, &call->caller, reference.name, error);
}

static bool get_alias(E2bCall *call, GError **error)
{
    g_autoptr(TemplateRow) row = find(call, error);
    return row && e2b_reply(call, 200, json_pack("{ss sb}", "templateID", row->name, "public", false));
}

static json_t *template_item(const void *item, ListPosition *position)
{
    static const TagRow unbuilt = { 0 };
    const TemplateRow *row = item;
    *position = (ListPosition){ row->created_us, row->id };
    const TagRow *tag = template_row_tag(row, TEMPLATE_TAG_DEFAULT)
                            ?: row->tags->len ? row->tags->pdata[0]
                                              : &unbuilt;
    return json_pack("{ss ss ss s[s] s[s] sb sI sI sI ss ss ss sn sn si sI}",   //
                     "templateID", row->name,                                   //
                     "buildID", id_format("", &tag->build).text,                //
                     "buildStatus", tag == &unbuilt ? "waiting" : "ready",      //
                     "names", row->name, "aliases", row->name, "public", false, //
                     "cpuCount", (json_int_t)tag->resources.vcpus,              //
                     "memoryMB", (json_int_t)tag->resources.memory_mib,         //
                     "diskSizeMB", (json_int_t)tag->resources.disk_mib,         //
                     "envdVersion", ENVD_VERSION,                               //
                     "createdAt", time_format(row->created_us).text,            //
                     "updatedAt", time_format(row->updated_us).text,            //
                     "createdBy", "lastSpawnedAt", "spawnCount", 0, "buildCount", (json_int_t)row->tags->len);
}

static bool answer_list(E2bCall *call, const Page *page, GError **error)
{
    g_autoptr(GPtrArray) rows = template_list(call->core, call->ctx, &call->caller,
                                              page->resumes ? &page->after : NULL, page->limit + 1, error);
    return rows && e2b_reply_page(call, page, rows, template_item);
}

static bool list_all(E2bCall *call, GError **error)
{
    return answer_list(call, &(Page){ .limit = TEMPLATES_MAX + 1 }, error);
}

static bool list_page(E2bCall *call, GError **error)
{
    Page page;
    return e2b_page_read(call, &page, error) && answer_list(call, &page, error);
}

static bool update_template(E2bCall *call, GError **error)
{
    bool is_public = false;
    g_autoptr(TemplateRow) row =
        field_bool(call->body, "public", &is_public, error) ? find(call, error) : NULL;
    return row &&
           (!is_public ||
            e2b_fail_unsupported("public templates; a template is its organization's alone", error)) &&
           e2b_reply(call, 200, json_pack("{s[s]}", "names", row->name));
}

static bool delete_template(E2bCall *call, GError **error)
{
    g_auto(E2bReference) reference = { 0 };
    e2b_reference_parse(http_match_param(call->match, "templateID"), &reference);
    bool deleted = uuid_is_nil(&reference.snapshot)
                       ? e2b_snapshots_forget(call, reference.name, error) &&
                             template_delete(call->core, call->ctx, &call->caller, reference.name, error)
                       : snapshot_delete(call->core, call->ctx, &call->caller, &reference.snapshot, error);
    return deleted && e2b_reply(call, 204, NULL);
}

static bool list_tags(E2bCall *call, GError **error)
{
    g_autoptr(TemplateRow) row = find(call, error);
    if (!row)
        return false;
    json_t *tags = json_array();
    for (guint i = 0; i < row->tags->len; i++) {
        const TagRow *tag = row->tags->pdata[i];
        json_array_append_new(tags, json_pack("{ss ss ss}", "tag", e2b_tag(tag->tag), "buildID",
                                              id_format("", &tag->build).text, "createdAt",
                                              time_format(tag->created_us).text));
    }
    return e2b_reply(call, 200, tags);
}

/* A tag may come with the template's name before it. All are checked before any is used. */
static GStrv read_tags(const E2bCall *call, const char *field, E2bReference *reference, GError **error)
{
    const char *text = NULL;
    if (!field_require(call->body, field, error) || !field_string(call->body, field, &text, error))
        return NULL;
    e2b_reference_parse(text, reference);
    g_auto(GStrv) given = field_strings(call->body, "tags", error);
    g_autoptr(GStrvBuilder) tags = g_strv_builder_new();
    for (char **each = given; each && *each; each++) {
        const char *colon = strchr(*each, ':'), *tag = colon && colon != *each ? colon + 1 : *each;
        if (!template_check_tag(tag, error))
            return NULL;
        g_strv_builder_add(tags, tag);
    }
    return given ? g_strv_builder_end(tags) : NULL;
}

static bool assign_tags(E2bCall *call, GError **error)
{
    g_auto(E2bReference) target = { 0 };
    g_auto(GStrv) tags = read_tags(call, "target", &target, error);
    g_autoptr(BuildRow) build =
        tags ? template_resolve(call->core, call->ctx, &call->caller.org, target.whole, error) : NULL;
    if (!build)
        return false;
    g_autoptr(json_t) assigned = json_array();
    for (char **tag = tags; *tag; tag++) {
        if (!template_tag(call->core, call->ctx, &call->caller, target.name, *tag, target.whole, error))
            return false;
        json_array_append_new(assigned, json_string(*tag));
    }
    return e2b_reply(call, 201,
                     json_pack("{ss sO}", "buildID", id_format("", &build->id).text, "tags", assigned));
}

static bool remove_tags(E2bCall *call, GError **error)
{
    g_auto(E2bReference) target = { 0 };
    g_auto(GStrv) tags = read_tags(call, "name", &target, error);
    for (char **tag = tags; tag && *tag; tag++)
        if (g_str_equal(e2b_tag(*tag), E2B_TAG_DEFAULT))
            return fail(error, BERTH_ERROR_INVALID,
                        "the tag " E2B_TAG_DEFAULT ", which here is also " TEMPLATE_TAG_DEFAULT
                        ", cannot be removed");
    for (char **tag = tags; tag && *tag; tag++)
        if (!template_untag(call->core, call->ctx, &call->caller, target.name, *tag, error))
            return false;
    return tags && e2b_reply(call, 204, NULL);
}

/* Some clients leave the slash and the colon of a reference unescaped. */
const E2bRoute e2b_template_routes[] = {
    { "GET", "/templates", list_all, ROLE_READ_ONLY },
    { "GET", "/v2/templates", list_page, ROLE_READ_ONLY },
    { "POST", "/templates/tags", assign_tags, ROLE_MEMBER },
    { "DELETE", "/templates/tags", remove_tags, ROLE_MEMBER },
    { "GET", "/templates/aliases/{templateID}", get_alias, ROLE_READ_ONLY },
    { "GET", "/templates/aliases/{namespace}/{templateID}", get_alias, ROLE_READ_ONLY },
    { "GET", "/templates/{templateID}/tags", list_tags, ROLE_READ_ONLY },
    { "PATCH", "/templates/{templateID}", update_template, ROLE_MEMBER },
    { "PATCH", "/v2/templates/{templateID}", update_template, ROLE_MEMBER },
    { "DELETE", "/templates/{templateID}", delete_template, ROLE_MEMBER },
    { "DELETE", "/templates/{templateID}:{tag}", delete_template, ROLE_MEMBER },
    { "DELETE", "/templates/{namespace}/{templateID}:{tag}", delete_template, ROLE_MEMBER },
    { 0 },
};
