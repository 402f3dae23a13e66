# Writes survey.RData, with the classes that haven, bit64 and tibble give their columns.
labelled <- function(codes, labels, ...) {
  structure(codes, labels = labels, ..., class = c("haven_labelled", "vctrs_vctr", typeof(codes)))
}
# 2^53 + k as the bits of a 64-bit integer.
long <- function(k) readBin(as.raw(c(k, 0, 0, 0, 0, 0, 32, 0)), "double", endian = "little")
survey <- structure(
  list(
    took_part = labelled(c(1L, 2L, 1L, 2L), c(Yes = 1L, No = 2L)),
    income = labelled(c(10, -9, 999, 40), c(Refused = -9), na_values = 999),
    id = structure(sapply(1:4, long), class = "integer64"),
    day = as.Date(c("2024-01-31", NA, "2024-02-02", "2024-02-03")),
    wait = as.difftime(c(1, 2, NA, 4), units = "mins"),
    region = factor(c("nord", "s\u00fcd", NA, "nord"))
  ),
  row.names = c(NA, -4L),
  class = c("tbl_df", "tbl", "data.frame")
)
codes <- data.frame(code = 1:2)
save(codes, survey, file = "survey.RData")
