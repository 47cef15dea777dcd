# @package _global_
# The model answers alone.
tool:
  name: none
protocol:
  prompt: |-
    Answer the question from what you know. Reason first{in_reasoning_tags}, then finish with {answer_form}.{confidence_request}

    Question: {question}
