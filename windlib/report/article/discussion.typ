#import "sentences.typ": *

#let published = papers.filter(item => item.is_published)
// The papers of which we have only a damaged copy in Chinese.
#let translated = papers.filter(item => item.name in ("sagru", "rescae", "grgan"))
#let has-failure = papers.any(item => select-verdict(select-main(item), not-replicated) != ())

= Discussion <discussion>

== What replicated, and why the rest may not have

#for paper in papers {
  let observations = if paper.summary != none { paper.summary.observations.join(" ") }
  let paragraphs = (
    "Negative verdicts": describe-failures(paper),
    "Precision": (describe-predictions(paper), describe-inconclusive(paper)).filter(item => item != none).join(" "),
    "What the scores show": if observations != none { observations.replace(regex("\B-\b"), "−") },
  )
  block(sticky: true)[*#paper.title.* #describe-replicated(paper)]
  list(..paragraphs.pairs().filter(((_, text)) => text != none).map(((label, text)) => [_#label._ #text]))
}

#if has-failure [
  A claim can fail here for three reasons, which we cannot fully separate without the authors' data and code. Their sites may
  have a structure that ours lack; a positive control shows what the method does when that structure is present. Their
  implementation may differ from ours where the text is silent; the sensitivity variants cover the interpretations that we
  thought of, and no others. Or the original comparison may have met a weak baseline or a favourable seed, which one run on
  one site cannot reveal.
]

== Threats to validity <threats>

*Our data and our reconstruction.* An effect that is absent from our data may be present in the authors', and the reverse.
The forecast scores exclude outages, so they describe a farm that is running.

#list(..papers.filter(item => item.summary != none and not item.uses_user_files).map(paper => [
  #emph(paper.title). #paper.summary.limitations.join(" ")
]))

#if translated != () [
  *Our copies, and the authors.* We did not contact the authors of #join-words(translated.map(item => item.title)), and we have
  neither their code nor their data. We read scanned copies in Chinese, and the translation is ours. The copies have lost the
  abstracts, the references, the figures, the bodies of the tables and most equations, and name no journal or year. Where an
  equation is lost, we use the standard form that fits the prose. Only the numbers that a paper repeats in its text can be set
  beside ours, and our figures follow its description of the originals.
]

#let earlier-claims = all-claims.filter(item => item.fair.earlier_verdict != none)
#if earlier-claims != () [
  #let weak-controls = papers.map(item => select-checks(item, "positive control")).flatten().filter(item => (
    item.passed == "no" and item.low != none and item.low > 0
  ))
  *Rules that were changed late.* This study was not preregistered. We chose the fair protocol after seeing first results, and
  we revised the rules after our first release, with its results and further experiments on the same data sets in view. These
  changes affect every paper:

  - Four verdicts replace six labels, which tested an effect against both zero and the threshold. A claim used to be
    "reproduced" if its interval lay above zero and its estimate reached the threshold.
  - Each paper is summarised by its own main results. It used to be summarised by one test that we had added.
  - The intervals now resample clusters and bound each contrast separately, and descriptive claims have intervals.
  - A positive control must now clear the threshold, where it used to need an interval above zero.
    #if weak-controls == () [No control's outcome depends on that.] else [
      By the earlier rule, #format-count(weak-controls.len(), "more control") would pass
      (#join-words(weak-controls.map(item => item.claim).dedup())).
    ]
  - A first run under these revised rules left ten fair verdicts inconclusive. We then added cases for SA-GRU-CSO and
    GR-GAN without moving a threshold, and gave each case of SA-GRU-CSO its own seeds. We also stopped treating the
    seeds as shared between cases, which had left their variance one to three degrees of freedom. We judged every claim by
    that earlier rule too, and give its verdict second. #describe-changes("shared seeds")
  - Seven were still inconclusive, and we added four farms for GR-GAN. The intervals do not allow for adding cases after a look
    at the results.

  The rules and cases were then committed, and all three papers were trained again in one run.
  #if geometric-claims != () [We chose the geometric mean for #join-ids(geometric-claims) after seeing scores on the tuning data.]
  #let is-changed = papers.map(paper => select-checks(paper, "earlier rule").map(check => {
    let claim = paper.claims.find(item => item.id == check.claim)
    check.verdict not in (claim.paper.verdict, claim.fair.verdict)
  })).flatten()
  #if is-changed != () [
    @earlier-rules lists the changes to single claims, with the verdict that each earlier rule gives on the present data.
    In #is-changed.filter(value => value).len() of its #is-changed.len() rows, that is the present verdict of neither protocol.
  ]
  @first-release sets every verdict of the first release beside the present one.

  #if is-changed != () [
    #render-paper-table(
      [The rules and settings that were changed after results had been seen. "Now" is the present verdict, under the paper's
        (P) and the fair (F) protocol if they differ.],
      (1fr, auto, auto, auto, auto),
      ("The earlier rule, and why it changed", "ID", "Its effect", "Its verdict", "Now"),
      paper => group-by-label(select-checks(paper, "earlier rule")).map(((text, checks)) => (
        table.cell(rowspan: checks.len(), text),
        checks.map(check => {
          let claim = paper.claims.find(item => item.id == check.claim)
          let (literal, fair) = (claim.paper.verdict, claim.fair.verdict)
          let now = if literal == fair { render-verdict(fair) } else [
            #render-verdict(literal)#super[P] \ #render-verdict(fair)#super[F]
          ]
          (check.claim, check.effect, render-verdict(check.verdict), now)
        }),
      )),
    ) <earlier-rules>
  ]

  #let earlier-labels = ("Reproduced", "Direction only", "Too small to matter", "Contradicted", "Inconclusive", "Not testable")
  #let list-transitions(earlier, present) = for claim in earlier-claims {
    let matches = ("paper", "fair").filter(protocol => (
      claim.at(protocol).earlier_verdict == earlier and claim.at(protocol).verdict == present
    ))
    if matches != () { (box[#claim.id#if matches.len() == 1 { super(upper(matches.first().first())) }],) }
  }
  #render-short-table(
    [The first release's labels (rows) and the present verdicts (columns). P and F mark a pair that holds under the paper's
      or the fair protocol alone. The cases and some comparisons have changed too, so a difference is not due to the labels
      alone.],
    (auto, 1fr, 1.4fr, 1fr, 13%),
    ("First release", ..facts.verdicts.keys().map(render-verdict)),
    earlier-labels.map(earlier => (
      earlier,
      ..facts.verdicts.keys().map(present => (list-transitions(earlier, present) + ()).join(", ", default: "–")),
    )),
  ) <first-release>
]

#let negative-controls = papers.map(item => select-checks(item, "negative control")).flatten().filter(item => item.passed == "yes")
#if negative-controls != () [
  #let wide-count = negative-controls.filter(item => item.position == inconclusive).len()
  *The controls.* We designed the synthetic data ourselves, and in places revised it after a first design had failed. A positive
  control thus shows that the method and the test can give the effect, and not how often they would.
  #if wide-count > 0 [
    Of the #negative-controls.len() negative controls that pass, #spell-number(wide-count) #inflect(wide-count, "has", "have") an
    interval that contains the threshold too, which is weak evidence.
  ]
]

#if papers.any(item => item.changes != none) [
  *Seeds.* We judged every claim twice more, on two disjoint halves of the seeds. #describe-changes("seeds") A half has wider
  intervals than the whole, and a score that has one seed is the same in both halves.

  *The unit of resampling.* The clusters are our judgement of which cases are independent, and few clusters give an uncertain
  variance. We therefore also judged every claim with each whole data set as one cluster. #describe-changes("clusters")
  #if papers.any(item => (item.changes + ()).any(row => row.change == "clusters")) [The first of each pair is the verdict that we report.]
  A claim that rests on fewer than
  #spell-number(facts.constants.min_case_count) data sets has no variance between them, so this check cannot widen its interval.
]

*Thresholds and multiplicity.* The thresholds are our convention, and a reader who prefers others can compare them with the
intervals. Nothing is corrected for the number of claims, so each interval holds for its own claim alone.

= Conclusion

#let main-claims = papers.map(select-main).flatten()
#if main-claims != () [
  Under the fair protocol, #describe-counts(main-claims, "main result", owner: "the"). The choice of protocol changes the verdict
  on #spell-number(all-claims.filter(item => item.paper.verdict != item.fair.verdict).len()).replace("no", "none") of our
  #format-count(all-claims.len(), "test").
]
We recommend three things to authors in this field, as each would have let us say more: to publish the code and every
hyperparameter, to tune a simple baseline with the same effort as the method, and to report several sites and seeds.

= Reproducibility

The code is the Python package windlib, under the MIT licence. It uses PyTorch @pytorch, scikit-learn @scikit-learn, NumPy
@numpy, SciPy @scipy, pandas @pandas and Matplotlib @matplotlib.
#if published != () [
  We publish the scores of one _reference run_ with the code, for every case, seed and block of time. `make reproduce` retrains
  a sample of those runs at full size, puts them in place of the published ones, computes all verdicts and writes this article.
  #if published.all(item => item.summary != none) [
    The sample is, #published.map(item => [for #item.title, #item.summary.sample]).join("; ").
  ]
  The command fails unless each network's loss after its first updates agrees within #facts.constants.early_loss_tolerance, and
  its final scores agree within the noise of seeds plus #facts.constants.machine_tolerance. `PROFILE=full` retrains every run.
]

#let timed = published.filter(item => item.provenance != none)
#if timed != () [
  #let join-distinct(field) = timed.map(item => item.provenance.at(field, default: none)).dedup().join("; and ")
  #let format-minutes(items) = format-number(items.map(item => item.provenance.cpu_minutes).sum(), digits: 0)
  *The reference run* took #format-minutes(timed) CPU minutes:
  #join-words(timed.map(item => [#format-minutes((item,)) for #item.title (commit #item.provenance.commit)])).
  It used #join-distinct("versions"). #if join-distinct("machine") != none [The machine was #join-distinct("machine").]
]

#if facts.run_details.len() > 0 [
  *This run.* #facts.run_details.pairs().map(((name, value)) => [#name: #value.trim(".", at: end).]).join(" ")
]
