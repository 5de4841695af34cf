/* Lists: `limit` and `cursor` in, {"data", "next_cursor"} out. */
#pragma once

#include "api/native/request.h"
#include "catalog/catalog.h"

#define PAGE_LIMIT_DEFAULT 100
#define PAGE_LIMIT_MAX 1000

typedef struct {
    size_t limit;
    bool resumes; /* a cursor was given, and `after` is what it holds */
    ListPosition after;
} Page;

bool page_read(const Request *request, Page *page, GError **error);

/* Returns one row as JSON, and says where it stands in the list. */
typedef json_t *PageItemFunc(const void *row, ListPosition *position);

/* `rows` are those from the page's start on. Give more than `page->limit` of them if there are more. */
json_t *page_json(const Page *page, const GPtrArray *rows, PageItemFunc *item_json);
