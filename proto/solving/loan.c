#include "proto/solving/loan.h"

#include <stdlib.h>

#include "proto/read.h"

void cal_loan_fini(struct cal_loan *loan)
{
    free(loan->window.tensors);
    cal_names_fini(&loan->names);
    *loan = (struct cal_loan){0};
}

int cal_loan_add(struct cal_loan *loan, struct cal_text tensor, const struct cal_summary *summary,
                 bool weight, struct cal_error *err)
{
    size_t n = loan->names.n;
    uint32_t id = 0;
    if (!CAL_RESERVE(loan->window.tensors, loan->capacity, n + 1))
        return CAL_FAIL_NOMEM(err);
    int rc = cal_name_check(tensor, err);
    if (!rc && !(rc = cal_names_add(&loan->names, tensor, &id, err)) && id != n)
        rc = CAL_FAIL(err, CAL_EINVALID, "%s",
                      loan->window.tensors[id].weight == weight
                          ? "it is given twice"
                          : "it is in both summaries and weights");
    if (rc)
        return CAL_FAIL_AT(err, rc, "tensor \"%.*s\"", (int)tensor.size,
                           tensor.size ? tensor.bytes : "");
    loan->window.tensors[id] =
        (struct cal_observed){.summary = *summary, .steps = CAL_SPAN_EMPTY, .weight = weight};
    return 0;
}

const struct cal_window *cal_loan_window(struct cal_loan *loan)
{
    loan->window.names = &loan->names;
    loan->window.steps = CAL_SPAN_EMPTY;
    return loan->names.n ? &loan->window : NULL;
}
