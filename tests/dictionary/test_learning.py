from spanloop.corpus import Document, Span
from spanloop.dictionary import Dictionary, Entry, learn, merge, terms_of


def labelled(text, *names, label="病", reviewed=None):
    spans = tuple(Span(text.index(name), text.index(name) + len(name), label) for name in names)
    return Document(text, text, spans, reviewed=((0, len(text)),) if reviewed is None else reviewed)


def suggested(documents, text):
    return [text[span.start : span.end] for span in Dictionary(learn(documents)).match(text)]


def test_one_annotation_is_enough_and_one_rejection_undoes_it():
    documents = [labelled("患有肺炎", "肺炎")]
    assert suggested(documents, "疑似肺炎") == ["肺炎"]
    documents.append(labelled("肺炎疫苗"))
    assert learn(documents) == [Entry("肺炎", "病", 1, 1)]
    assert suggested(documents, "疑似肺炎") == []
    assert suggested([*documents, labelled("重症肺炎", "肺炎")], "疑似肺炎") == ["肺炎"]


def test_unreviewed_text_is_no_evidence_against_a_term():
    documents = [labelled("肺炎，肺炎，肺炎", "肺炎", reviewed=((2, 4),)), labelled("肺炎", reviewed=())]
    assert learn(documents) == [Entry("肺炎", "病", 1, 0)]


def test_another_label_counts_against_and_spellings_count_together():
    documents = [labelled("行CT", "CT", label="检查"), labelled("ｃｔ", "ｃｔ", label="检查")]
    documents += [labelled("Ct", "Ct", reviewed=()), labelled("ACTH")]
    assert learn(documents) == [Entry("CT", "检查", 2, 1), Entry("CT", "病", 1, 2)]
    assert learn(reversed(documents)) == learn(documents)


def test_a_match_inside_a_longer_term_counts_only_if_it_would_be_suggested():
    documents = [labelled("糖尿病", "糖尿病"), labelled("糖尿病肾病", "糖尿病肾病")]
    assert Entry("糖尿病", "病", 1, 0) in learn(documents)
    documents.append(labelled("非糖尿病肾病"))
    assert learn(documents) == [Entry("糖尿病", "病", 1, 2), Entry("糖尿病肾病", "病", 1, 1)]


def test_spaces_at_a_spans_ends_are_no_part_of_the_term():
    assert learn([labelled("a rash here", " rash ")]) == [Entry("rash", "病", 1, 0)]


def test_predictions_and_unusable_spans_teach_nothing():
    predicted = Document("1", "肺炎", (Span(0, 2, "病", 0.9, "model"),))
    assert learn([predicted, *(labelled(text, text) for text in (" ", "a\ud800", "长" * 201))]) == []


def test_a_new_term_joins_a_models_spans_only_where_people_mark_every_mention():
    text = Document("new", "疑似肺炎")
    documents = [labelled("患有肺炎", "肺炎"), *[labelled("哮喘", "哮喘")] * 40]

    def added(documents):
        return [
            text.name(span) for span in merge(text, text, Dictionary(learn(documents)).match(text.text)).spans
        ]

    assert added(documents) == ["肺炎"]
    assert added(documents + [labelled("哮喘")] * 20) == []


def test_a_model_has_the_last_word_on_the_learned_terms_that_it_was_taught():
    text = Document("new", "ct示肺炎、哮喘及咳嗽")
    earlier = [labelled("行 CT 检查", " CT "), labelled("咳嗽", "咳嗽"), *[labelled("哮喘", "哮喘")] * 40]
    entries = [*learn([*earlier, labelled("患有肺炎", "肺炎")]), Entry("咳嗽", "症", origin="own")]
    dictionary = Dictionary(entries).beside_model(terms_of(earlier))

    def suggested(predicted):
        return list(map(text.name, dictionary.merge(text, predicted).spans))

    assert suggested(None) == ["ct", "肺炎", "哮喘", "咳嗽"]
    assert suggested(text) == ["肺炎", "咳嗽"]
