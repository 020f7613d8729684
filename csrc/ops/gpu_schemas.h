// The private operators whose GPU kernels are in cuda/ops. The CPU has only the first.
#pragma once

namespace frontgi::ops {

// Gives rowptr, col, edge_id, their three transposes, and the indices as they were read. With a
// rowptr, `ids` is its col. `earlier` is empty, or what a call with the same options gave.
inline constexpr char kConvertGraphSchema[] =
    "_convert_graph(Tensor ids, Tensor? rowptr, int sources, int targets, bool reverse, "
    "bool with_edge_id, bool with_transpose, bool with_position, bool may_wait, Tensor[] earlier)"
    " -> Tensor[]";

// A copy with 32-bit indices and its tasks. The second result is empty if `col` will do as it is.
inline constexpr char kWithTasksSchema[] =
    "_with_tasks(Tensor rowptr, Tensor col, int sources, int longest_row) -> (Tensor, Tensor)";

inline constexpr char kColumnSumsSchema[] = "_column_sums(Tensor x) -> Tensor";

// One-pass attention. `vectors` has a row for each of the scoring's vectors, and `kept` is
// dropout's mask by slot and head. Forward also gives what backward needs: the normalisers and
// sources' terms.
#define FRONTGI_ATTEND_SCHEMA                                                                \
  "Tensor? query, Tensor? value, Tensor? vectors, Tensor rowptr, Tensor col, Tensor? kept, " \
  "str scoring, int heads, bool loops, float slope, float kept_scale"

inline constexpr char kAttendSchema[] =
    "_attend(Tensor key, " FRONTGI_ATTEND_SCHEMA ", Tensor? bias) -> (Tensor, Tensor, Tensor)";

// Gives the gradients of the key and the query, and then of the value, or what sums to the
// vectors'.
inline constexpr char kAttendBackwardSchema[] =
    "_attend_backward(Tensor grad, Tensor key, " FRONTGI_ATTEND_SCHEMA
    ", Tensor normalisers, Tensor source_terms, Tensor t_rowptr, Tensor t_col, Tensor t_position)"
    " -> Tensor[]";

inline constexpr char kGravNetBackwardSchema[] =
    "_gravnet_backward(Tensor grad, Tensor winner, Tensor h, Tensor index, Tensor distance)"
    " -> (Tensor of_h, Tensor of_distance)";

inline constexpr const char* kGpuSchemas[] = {kConvertGraphSchema,   kWithTasksSchema,
                                              kColumnSumsSchema,     kAttendSchema,
                                              kAttendBackwardSchema, kGravNetBackwardSchema};

}  // namespace frontgi::ops
