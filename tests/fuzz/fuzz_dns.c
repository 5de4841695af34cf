/* An answer fits a datagram, and is never taken for a query. */
#include "fuzz.h"
#include "gateway/dns.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    DnsQuery query;
    if (!dns_query_parse(data, size, &query))
        return 0;
    uint8_t answer[DNS_MESSAGE_MAX_BYTES];
    size_t answer_size = dns_answer_write(&query, 1, answer);
    g_assert(answer_size <= sizeof answer && !dns_query_parse(answer, answer_size, &query));
    return 0;
}
