# Usage: bnlearn_jobs.R hc|tabu EVENTS.csv SCORE, or bnlearn_jobs.R fit|score|sample EVENTS.csv NETWORK.bif
# The first line of output is the CPU time of one run in seconds. Any further lines are the job's result.
suppressPackageStartupMessages(library(bnlearn))
arguments <- commandArgs(trailingOnly = TRUE)
job <- arguments[1]
events <- read.csv(arguments[2], colClasses = "factor", check.names = FALSE, na.strings = character())

# R's clock counts milliseconds, so a short job is repeated. The result is the best of up to `batch_count` batches.
print_seconds <- function(run_job, batch_count) {
  durations <- c()
  while (length(durations) < batch_count && sum(durations) < 3) {
    start_time <- proc.time()
    run_count <- 0
    repeat {
      result <- run_job()
      run_count <- run_count + 1
      seconds <- sum((proc.time() - start_time)[1:2])
      if (seconds >= 0.05) break
    }
    durations <- c(durations, seconds / run_count)
  }
  cat(min(durations), "\n")
  invisible(result)
}

if (job %in% c("hc", "tabu")) {
  graph <- print_seconds(function() match.fun(job)(events, score = arguments[3]), 1)
  write.table(arcs(graph), quote = FALSE, row.names = FALSE, col.names = FALSE)
} else {
  model <- read.bif(arguments[3])
  graph <- bn.net(model)
  # The file has state codes, in the network's order of variables.
  names(events) <- names(model)
  for (name in names(events)) {
    states <- dimnames(model[[name]]$prob)[[1]]
    events[[name]] <- factor(events[[name]], levels = seq_along(states) - 1, labels = states)
  }
  result <- suppressWarnings(print_seconds(switch(job,
    fit = function() bn.fit(graph, events),
    score = function() logLik(model, events, by.sample = TRUE),
    sample = function() rbn(model, nrow(events))
  ), 3))
  if (job == "score") cat(format(sum(result), digits = 15), "\n")
}
