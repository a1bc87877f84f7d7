/* summary.h: the msgpack form of a summary, on the wire and in the store. */
#ifndef CAL_PROTO_SUMMARY_H
#define CAL_PROTO_SUMMARY_H

#include "proto/column.h"
#include "proto/pack.h"
#include "proto/read.h"
#include "solver/stats/public.h"

/* Adds the range and the counts to a map. */
void cal_summary_pack_totals(struct cal_record *record, const struct cal_summary *summary);

/* Adds each kind of statistic that the summary has. */
void cal_summary_pack_detail(struct cal_record *record, const struct cal_summary *summary,
                             enum cal_layout layout);

/* Reads [min, max] or a summary's map into a `struct cal_summary`, which then needs
 * `cal_summary_fini` unless the call failed. Parts that contradict each other are refused. */
cal_reader cal_read_summary, cal_read_summary_without_histogram;

#endif
