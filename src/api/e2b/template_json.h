/* Templates and their builds, as E2B's clients see them. */
#pragma once

#include "api/e2b/call.h"
#include "catalog/builds.h"

const char *e2b_build_status(BuildState state);
/* All of them, as build_list() gives them. `after` may be NULL. */
GPtrArray *e2b_template_builds(const E2bCall *call, const TemplateRow *row, const ListPosition *after,
                               GError **error);
json_t *e2b_template_json(const TemplateRow *row, const GPtrArray *builds);
/* With those of the template's tags that point at it. */
json_t *e2b_build_json(const TemplateRow *row, const BuildRow *build);
