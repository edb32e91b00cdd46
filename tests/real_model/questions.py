"""Questions that a tiny model can answer in a few tokens. A trial skips repeats, so all differ."""

COUNTRIES = """
    France, Japan, Italy, Spain, Egypt, Canada, Peru, Kenya, India, Norway, Germany, China, Greece,
    Russia, Cuba, Poland, Brazil, Mexico, Sweden, Ireland, Portugal, Austria, Belgium, Denmark,
    Finland, Hungary, Iceland, Turkey, Iran, Iraq, Israel, Thailand, Vietnam, Indonesia, Australia,
    Argentina, Chile, Colombia, Venezuela, Ecuador, Nigeria, Ghana, Ethiopia, Morocco, Pakistan,
    Nepal, Ukraine, Romania, Bulgaria, Croatia, Serbia, Switzerland, Scotland, England, Wales,
    Afghanistan, Albania, Algeria, Angola, Armenia, Bangladesh, Belarus, Bolivia, Cambodia, Cyprus,
    Estonia, Fiji, Haiti, Jamaica, Kuwait, Latvia, Lebanon, Libya, Lithuania, Madagascar, Malaysia,
    Mali, Malta, Mongolia, Panama, Paraguay, Qatar, Rwanda, Senegal, Slovakia, Slovenia, Somalia,
    Sudan, Syria, Taiwan, Tanzania, Tunisia, Uganda, Uruguay, Yemen, Zambia, Zimbabwe, Guatemala,
    Nicaragua, Honduras
"""
FORMS = (
    "What is the capital of {}?",
    "Which city is the capital of {}?",
    "Name the capital of {}.",
    "Tell me the capital of {}.",
    "What is the largest city in {}?",
    "What is the currency of {}?",
)
QUESTIONS = [form.format(country.strip()) for form in FORMS for country in COUNTRIES.split(",")]
