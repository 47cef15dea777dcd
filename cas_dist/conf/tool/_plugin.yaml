# @package _global_
# What `tool=module:function` selects. {tool} is the function's docstring.
protocol:
  prompt: |-
    Answer the question. You have a tool. {tool}
    Reason first in each turn{in_reasoning_tags}. Then either call the tool with {call_form} and read what comes back, or finish with {answer_form}.{confidence_request}

    Question: {question}
